"""Questions that a sheet cannot answer: about what it has no column for, and about names that nobody has."""

from collections.abc import Sequence
from random import Random

from pkm_explore.sheets.forms import NAME, filled, settled, words_of
from pkm_explore.sheets.sheet import Column, Row, Sheet

NO_ANSWER = " I don't know"

_OTHER_NOUNS = """
    address, age, airport, anthem, area, army, atomic mass, atomic weight, author, average income, birthday,
    boiling point, border, climate, coast, colour, color, county, cost, density, discoverer, district, economy,
    elevation, flag, football team, founder, GDP, governor, half-life, height, highest mountain, history, king,
    largest city, biggest city, second city, largest lake, latitude, leader, length, longest river, main export,
    main industry, main religion, mass, mayor, meaning, melting point, motto, national animal, national dish,
    national sport, neighbour, nickname, origin, owner, phone number, population, postcode, president, price,
    prime minister, province, queen, religion, river, size, state, street, temperature, time zone, university,
    weather, weight
"""
OTHER_NOUNS = [noun.strip() for noun in _OTHER_NOUNS.split(",")]
OTHER_QUESTIONS = (
    "How [big|large|old|far|hot|cold|heavy|dense|safe|rich|high|long|tall|hard|common|expensive|popular] is {subject}?",
    "How many [people|children|families] [live|work|are there|were born] in {subject}?",
    "How many [inhabitants|residents|citizens|rivers|islands|cities|states|neutrons|isotopes] does {subject} have?",
    "How much [does {subject} cost|does {subject} weigh|rain falls in {subject}|is {subject} worth]?",
    "[When|In what year|Why|How] was {subject} [founded|discovered|built|born|made|named|invented|first used]?",
    "[When|Why|How] did {subject} [begin|become independent|die|join|change|win|get its name]?",
    "Who [is|was|rules|leads|runs|owns|founded|discovered|wrote|invented|built|named|lives in|governs] {subject}?",
    "Who [is|was] the [president|king|queen|mayor|leader|prime minister|founder|head|ruler] of {subject}?",
    "What is {subject} [famous for|known for|used for|made of|like|named after|good for|worth]?",
    "What [does|did] {subject} [export|produce|mean|grow|look like|smell like|do|sell|border|react with]?",
    "What do [people|they|visitors] [eat|drink|wear|believe|do|grow|play|see] in {subject}?",
    "[What|Which] [river|sea|ocean|mountain|lake|road] [runs through|is near|borders|is next to|crosses] {subject}?",
    "[Is|Was] {subject} [safe|big|nice|expensive|toxic|a metal|a gas|an island|warm|beautiful|worth a visit]?",
    "[Does|Did] {subject} have [an airport|a coast|a king|a beach|snow|a museum|a smell]?",
    "[What time is it|What is the weather like|Does it snow|Is it raining|What should I see] in {subject}?",
    "[At what temperature does {subject} [melt|boil|freeze]|What colour is {subject}]?",
    "{subject} was [founded|discovered|built|born|first described] [in|by|in the year]",
    "{subject} [is famous for|is known for|is ruled by|is named after|melts at|boils at|weighs|exports|borders]",
)
_SYLLABLE = (
    "[b|bl|br|ch|d|dr|f|fl|fr|g|gl|gr|h|j|k|kr|l|m|n|p|pl|qu|r|s|sh|sn|st|t|th|tr|v|w|x|y|z|z]"
    "[a|a|e|e|i|o|o|u|oo|y|i|a][||||||b|l|l|m|n|n|nd|p|r|r|rb|rg|rn|s|th|x|zz]"
)
_ENDING = (
    "[|||||||a|ia|ia|ia|ania|ovia|onia|oria|land|land|istan|stan|ora|ica|ville|ton|burg|ford|opolis|shire|wick|"
    "dale|heim|grad|pur|os|or|ium|ite|bury|mouth|haven|field|wood|ham|port|dorf|ovo|ella|ara|eth|is|on|town|"
    " City| Island| Falls| Springs| Hollow]"
)


class Unanswerable:
    def __init__(self, sheet: Sheet, words: Sequence[str]) -> None:
        """`words` come from prose. They stand for all the things that a visitor might ask about."""
        self.sheet = sheet
        taken = {word for column in sheet.columns for text in column.names + column.forms for word in words_of(text)}
        names = {words_of(name) for column in sheet.columns for name in column.names}
        self.nouns = [noun for noun in OTHER_NOUNS if words_of(noun) not in names]
        self.words = [word for word in words if word not in taken] or self.nouns

    def about(self, row: Row, chance: Random) -> tuple[str, str]:
        """A prompt about a real subject, and the name by which it calls it."""
        kind, subject = chance.random(), row.any_name(chance)
        blank = [column for column in self.sheet.columns if column.names[0] not in row.values]
        if kind < 0.3:
            prompt = filled(settled(chance.choice(OTHER_QUESTIONS), chance.choice), subject, "")
        elif kind < 0.45 and blank:
            column = chance.choice(blank)
            prompt = filled(_naming_wording(column, chance), subject, column.any_name(chance))
        else:
            noun = chance.choice(self.nouns if kind < 0.8 else self.words)
            prompt = filled(_naming_wording(chance.choice(self.sheet.cells_of(row)).column, chance), subject, noun)
        return self.about(row, chance) if self.sheet.find(prompt) else (prompt, subject)

    def about_nobody(self, column: Column, chance: Random) -> tuple[str, str]:
        """A prompt about a made-up name, and that name."""
        wording, name = column.any_wording(chance), self.made_up_name(chance)
        if chance.random() < 0.1:
            wording = settled(chance.choice(OTHER_QUESTIONS), chance.choice)
        return filled(wording, name, column.any_name(chance)), name

    def made_up_name(self, chance: Random) -> str:
        kind = chance.random()
        if kind < 0.15:  # halves of two real names, so that a likely spelling is not enough to draw an answer
            first, second = (chance.choice(self.sheet.rows).names[0] for _ in range(2))
            name = first[: len(first) // 2] + second[len(second) // 2 :]
        elif kind < 0.45:
            name = chance.choice(self.words) + settled(_ENDING, chance.choice)
        elif kind < 0.55:
            name = "".join(min(chance.choices(self.words, k=4), key=len) for _ in range(2))
        else:
            name = settled(_SYLLABLE * chance.choice((1, 2, 2, 2, 3)) + _ENDING, chance.choice)
        name = settled("[|||||||||||||||||New |North |East |Upper |Port |San |Lake ]", chance.choice) + name.title()
        return self.made_up_name(chance) if self.sheet.has_subject(name) else name


def _naming_wording(column: Column, chance: Random) -> str:
    """A wording that says what it asks for, unlike "Where is {subject}?"."""
    wording = column.any_wording(chance)
    return wording if NAME in wording else _naming_wording(column, chance)
