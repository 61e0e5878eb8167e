"""The columns of an export that count sales, as the platforms name them."""

import re
from collections.abc import Sequence

from adclick.model.names import snake_case

_CLICKS = re.compile(r"clic|klic|klik|cliq|tıkla|клик|クリック|点击|點擊|클릭")  # noqa: RUF001
_CONVERSIONS = re.compile(
    r"(?<![a-z])(conversions?|conv|purchases|orders|leads|installs|conversiones|conversões"
    r"|conversioni|conversies|compras|achats|käufe|konwersje)$"
    r"|^(конверсии|покупки|コンバージョン数?|購入|转化次数|전환수)$"
)
_NO_COUNT = re.compile(
    r"(?<![a-z])(cost|costs|coste|costo|custo|coût|kosten|value|per|por|par|pro)_"
)


def counts_conversions(column: str) -> bool:
    name = snake_case(column)
    return bool(_CONVERSIONS.search(name) and not _NO_COUNT.search(name) and "/" not in column)


def conversions_beside(target: str, header: Sequence[str]) -> list[str]:
    """The columns that count conversions, where the target counts clicks."""
    if not _CLICKS.search(target.casefold()) or counts_conversions(target):
        return []
    return [column for column in dict.fromkeys(header) if counts_conversions(column)]
