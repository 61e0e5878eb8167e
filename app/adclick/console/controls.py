"""The controls that stand for the library's options, so that a refusal can name and offer one."""

from collections.abc import Mapping

from adclick.errors import Spelling

LABELS = {
    "target": "Outcome",
    "impressions": "Impressions",
    "spend": "Spend",
    "features": "Number",
    "categorical": "Category",
    "exclude": "Leave out",
    "positive": "Counts as yes",
    "sheet": "Sheet",
    "encoding": "Encoding",
    "decimal": "Decimal sign",
    "skip_bad_rows": "Skip bad rows",
    "time_column": "Test on the latest rows, by",
    "group": "Keep rows together, by",
    "no_promote": "Save without promoting",
    "threshold": "Threshold",
    "click_value": "Value of one result",
    "impression_cost": "Cost of one impression",
    "column": "Match the columns",
}
ENCODINGS = {
    "utf-8": "Unicode (UTF-8)",
    "utf-16": "Unicode (UTF-16)",
    "cp1252": "Western (cp1252)",
    "cp1250": "Central European (cp1250)",
    "cp1251": "Cyrillic (cp1251)",
    "cp1253": "Greek (cp1253)",
    "cp1254": "Turkish (cp1254)",
    "cp1255": "Hebrew (cp1255)",
    "cp1256": "Arabic (cp1256)",
    "cp1257": "Baltic (cp1257)",
    "cp1258": "Vietnamese (cp1258)",
    "cp874": "Thai (cp874)",
    "gbk": "Simplified Chinese (gbk)",
    "cp950": "Traditional Chinese (cp950)",
    "cp932": "Japanese (cp932)",
    "cp949": "Korean (cp949)",
}
# The page or button that does the work of each command.
_BUTTONS = {
    "train": "Train",
    "versions": "Versions",
    "promote": "Promote",
    "rollback": "Roll back",
    "retrain": "Retrain",
}


class ConsoleSpelling(Spelling):
    """Names an option by its control's label, and a command by its page or button."""

    run_verb = "Use"
    switch_on_verb = "tick"

    def option(self, keyword: str) -> str:
        if keyword == "click_window":  # It is set at the console's start, and has no control.
            return "the click window"
        return f"“{LABELS.get(keyword, keyword)}”"

    def options_with(self, lists: Mapping[str, list[str]]) -> str:
        return " and ".join(self.option(keyword) for keyword in lists)

    def feature(self, name: str, column: str) -> str:
        return column

    def command(self, words: str) -> str:
        name = words.split()[0]
        if name in _BUTTONS:
            return f"“{_BUTTONS[name]}”"
        return super().command(words)


def named_in(message: str) -> list[str]:
    """Returns the options whose controls a message names."""
    return [keyword for keyword, label in LABELS.items() if f"“{label}”" in message]
