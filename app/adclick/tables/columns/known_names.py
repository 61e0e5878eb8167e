"""What a column's name says that it holds, as ad platforms and spreadsheets name columns.

All such lists of names stand here, so a new platform or language is added in one place.
"""

import re
from collections.abc import Callable, Iterable

from adclick.model.names import column_key, names_clicks, snake_case

_CURRENCY_IN_NAME = re.compile(r"\s*(?:[(\[]([^()]{1,5})[)\]]|[ _,](USD|EUR|GBP|usd|eur|gbp))\s*$")
# A pivot table names its column "Sum of Cost".
_PIVOTS_SUM = "sumof|summevon|sumade|somade|sommede|sommadi|somvan"


def counts_impressions(column: str) -> bool:
    pattern = r"(?<![a-z])(impr[a-z]*|imps?|views|shows|shown|sent)(?![a-z])"
    return bool(re.search(pattern, snake_case(column)))


def counts_clicks(column: str) -> bool:
    return names_clicks(column) and not counts_conversions(column)


def likeliest(is_named_so: Callable[[str], bool], columns: Iterable[str]) -> str | None:
    """Returns the shortest of those names, which is the count: "Impr." beside "Impr. (Top) %"."""
    return min(filter(is_named_so, columns), key=len, default=None)


def counts_conversions(column: str) -> bool:
    """Tells whether the column counts conversions, and is not their cost, value or a ratio."""
    conversions = (
        r"(?<![a-z])(conversions?|conv|purchases|orders|leads|installs|conversiones|conversões"
        r"|conversioni|conversies|compras|achats|käufe|konwersje)$"
        r"|^(конверсии|покупки|コンバージョン数?|購入|转化次数|전환수)$"
    )
    no_count = (
        r"(?<![a-z])(costs?|coste|costo|custo|coût|kosten|koszt|value|valore?|valeur|wert|revenue"
        r"|roas|rate|tasa|taxa|tasso|taux|percent(age)?|share|per|por|par|pro|to)_"
    )
    name = snake_case(column)
    is_ratio = "/" in column or "%" in column
    return bool(re.search(conversions, name) and not re.search(no_count, name) and not is_ratio)


def is_outcome(column: str) -> bool:
    """Tells whether the whole name is one that a yes-or-no outcome often has."""
    pattern = (
        r"(is|has|did|was)?"
        r"(convert(ed)?|conversion|purchased?|bought|buy|ordered|sale|sold|subscribed?|signed?up"
        r"|signup|registered|install(ed)?|respon(se|ded)|accepted|churn(ed)?|success|won)"
        r"(flag|yn)?|outcome|target|label|class|y|yes"
    )
    return _is_named(pattern, column)


def is_negation(column: str) -> bool:
    """Tells whether a yes in the column says that something did not happen, as in "No click"."""
    return bool(re.search(r"(^|_)(no|not|non|never)(_|$)", snake_case(column)))


def is_spend(column: str) -> bool:
    """Tells whether the name means spend at Meta, Google, Amazon, LinkedIn, Microsoft or Yandex."""
    pattern = (
        r"(total|ad|media|amount|metrics)?(spent|spend|costs?)"
        r"|(importe|monto)gastado|costo?e?|gasto|valor(usado|gasto)|custo"
        r"|montantdépensé|coût|dépenses"
        r"|ausgegebenerbetrag|kosten|ausgaben|importospeso|spesa|besteedbedrag|wydanakwota|koszt"
        r"|harcanantutar|maliyet|jumlahyangdibelanjakan|biaya|sốtiềnđãchitiêu|chiphí"
        r"|суммазатрат|потраченнаясумма|стоимость|расходы?"
        r"|消化金額|費用|コスト|已花费金额|花[费費]金[额額]|花费|费用|지출금액|비용"
    )
    name = column_key(_CURRENCY_IN_NAME.sub("", column))
    return bool(re.fullmatch(rf"(?:{_PIVOTS_SUM})?(?:{pattern})(totale?)?", name))


def mentions_spend(column: str) -> bool:
    """Tells whether a word of the name means spend, as in "Net media cost"."""
    words = snake_case(column).split("_")
    return any(is_spend(word) or re.match(r"invest|invers|outlay", word) for word in words)


def is_other_money(column: str) -> bool:
    """Tells whether the name is that of a ratio, a limit or an income, and so of no spend."""
    pattern = (
        r"(^|_)(per|por|par|pro|avg|average|medio|moyen|e?cp[a-z]|ctr|roas|rate|bid|budget"
        r"|presupuesto|orçamento|value|revenue|sales|profit|income|ingresos|receita|umsatz)(_|$)"
    )
    return "/" in column or "%" in column or bool(re.search(pattern, snake_case(column)))


def currency_in(column: str) -> str | None:
    """Returns the currency that ends a name such as "Amount spent (EUR)", if there is one."""
    found = _CURRENCY_IN_NAME.search(column)
    if not found:
        return None
    in_brackets, code = found.groups()
    return in_brackets or code.upper()


def is_currency(column: str) -> bool:
    return _is_named(r"(account)?currency(code)?", column)


def is_result(column: str) -> bool:
    """Tells whether the column holds what a platform works out only after the ad was shown."""
    pattern = (
        r"(total|approved|unique|avg|amount)?"
        r"(results?|conversions?|purchases|reach|frequency|spen[dt]|cost|ctr|cp[acm]|roas)"
        r"|result(type|indicator)|(tipo|indicador|indicatore?|indicateur|type)d[ei]r[eié]sulta\w+"
        r"|ergebnis(typ|art|indikator)|結果(の?タイプ|インジケーター)|成[效果](类型|類型|指标|指標)"
        r"|(quality|\w+rate)ranking|qual(ity)?score|(ad|adset|campaign)delivery|deliverystatus"
        r"|(is)?winner|firstplace|significance"
        r"|unsubscribe[sd]|(hard|soft|total)?bounce[sd]|abusecomplaints|spamreports"
    )
    return bool(re.fullmatch(pattern, column_key(column.partition("(")[0])))


def counts_results(column: str) -> bool:
    """Tells whether this is Meta's "Results", in which each ad set counts its own goal."""
    pattern = (
        r"results?|resultados|résultats|ergebnisse|risultati|resultaten|wyniki|sonuçlar|hasil"
        r"|kếtquả|результаты?|結果|成[效果]|결과"
    )
    return _is_named(pattern, column)


def is_result_kind(column: str) -> bool:
    pattern = (
        r"result(type|indicator)|(tipo|indicador|indicatore?|indicateur|type)d[ei]r[eié]sulta\w+"
        r"|ergebnis(typ|art|indikator)|resultaat(type|indicator)|(typ|wskaźnik)wynik\w+"
        r"|sonuç(türü|göstergesi)|(jenis|indikator)hasil|(loại|chỉbáo)kếtquả"
        r"|(тип|индикатор)результат\w+|結果(の?タイプ|インジケーター)|成[效果](类型|類型|指标|指標)"
        r"|결과(유형|표시도구)"
    )
    return _is_named(pattern, column)


def is_campaign(column: str) -> bool:
    pattern = r".*(campaign|campaña|campanha|campagn[ae]|kampagnen?|кампании)(name|naam|id)?"
    return _is_named(pattern + r"|キャンペーン名|广告系列名称", column)


def is_ad_set(column: str) -> bool:
    pattern = (
        r"adset(name|id)?|nom\w+(conjuntodean[uú]ncios|ensembledepublicités|gruppodiinserzioni)"
        r"|namederanzeigengruppe|anzeigengruppenname|названиегруппыобъявлений|広告セット名|广告组名称"
    )
    return _is_named(pattern, column)


def is_ad(column: str) -> bool:
    pattern = (
        r"ad(name|id)?|nom\w+(an[uú]ncio|publicité|inserzione)|nameder(werbe)?anzeige|anzeigenname"
        r"|названиеобъявления|広告の?名前?|广告名称"
    )
    return _is_named(pattern, column)


def is_day(column: str) -> bool:
    """Tells whether the column dates the row itself, unlike "Date created"."""
    pattern = (
        r"(segments|report|by)?(day|date)|d[ií]a|fecha|data|jour|tag|datum|giorno|dag|dzień|день|дата"
        r"|日付?|日期|날짜|일"
    )
    return _is_named(pattern, column)


def is_period_start(column: str) -> bool:
    pattern = (
        r"reportingstarts?|datestart|startdate\(inutc\)|timeperiod"
        r"|week|month|semana|mes|mês|semaine|mois|woche|monat"
        r"|in[ií]ciod(elinforme|osrelatórios)|débutdesrapports|berichts(start|beginn)"
        r"|iniziodeireport|датаначалаотчетности|レポート開始日|报告开始日期"
    )
    return _is_named(pattern, column)


def is_period_end(column: str) -> bool:
    pattern = (
        r"reportingends?|datestop|findelinforme|(término|encerramento)dosrelatórios|findesrapports"
        r"|berichtsende|finedeireport|датаокончанияотчетности|レポート終了日|报告结束日期"
    )
    return _is_named(pattern, column)


def is_scheduled_end(column: str) -> bool:
    return _is_named(r"ends|(campaign)?enddate|finalización|término|fin|ende", column)


def is_ad_name(column: str) -> bool:
    return is_ad(column) and not is_code(column) and not column_key(column).endswith("adid")


def is_preview(column: str) -> bool:
    """Tells whether the column's links show the ad itself, and not the page that it leads to."""
    pattern = (
        r"preview|permalink|thumbnail|vistaprevia|prévia|visualiza|aperçu|vorschau|anteprima"
        r"|предпросмотр|プレビュー|预览"
    )
    return bool(re.search(pattern, column_key(column)))


def is_dimension(column: str) -> bool:
    """Tells whether the column names what a report is about, even if its cells look like ids."""
    pattern = r"(.*_)?(pages?|keywords?|terms?|query|queries|headlines?)"
    return is_ad_name(column) or bool(re.fullmatch(pattern, snake_case(column)))


def is_id(column: str) -> bool:
    """Tells whether the column identifies a person or a row. An ad's or a site's id is a code."""
    pattern = (
        r"(full|hashed|unique|external)?"
        r"(user|visitor|customer|client|member|person|session|order|row)?"
        r"((pseudo)?(id|uid|uuid|guid)|e?mails?(address|hash)?)"
        r"|(user|visitor|customer|order)(key|no|number|name|hash)?"
    )
    return _is_named(pattern, column)


def is_code(column: str) -> bool:
    """Tells whether the column's numbers are labels, and not quantities."""
    pattern = r"(.*_)?(id|code|zip|postcode|type|category|sku|key|no)"
    return bool(re.fullmatch(pattern, snake_case(column)))


def is_personal(column: str) -> bool:
    pattern = (
        r"(first|last|middle|full|sur|fore|given|family|nick|customer|contact|client|person)?names?"
        r"|(tele)?phone(no|number)?|(street|home|postal|ip)?address|ip"
    )
    return _is_named(pattern, column)


def is_date(column: str) -> bool:
    return bool(re.search(r"date|time|hour|day|week|month|(^|_)(at|on|ts)$", snake_case(column)))


def is_hour(column: str) -> bool:
    pattern = r"(^|_)(hour|hora|heure|stunde|ora|uur|godzina|час)(_|$)|時間帯|小时|시간대"
    return bool(re.search(pattern, snake_case(column)))


def is_position(column: str) -> bool:
    pattern = r"posi[tczç]i?[oóãe]|pozycja|позиция|掲載順位|排名|게재_?순위"
    return bool(re.search(pattern, snake_case(column)))


def _is_named(pattern: str, column: str) -> bool:
    """Tells whether the pattern matches the whole name, without its case and separators."""
    return bool(re.fullmatch(pattern, column_key(column)))
