"""Recognition of the column names that denote nodes, such as user_id, movieId and follower."""

import re

# Each entry lists nouns that may share one ID space. Columns of two different entries do not.
_ENTITY_TYPES = [
    "user uid customer cust client member person people account profile visitor buyer seller "
    "shopper consumer reviewer rater reader viewer listener subscriber player student learner "
    "teacher patient doctor employee manager author actor director inventor developer contributor "
    "editor voter donor investor candidate applicant guest owner researcher",
    "item iid product prod sku asin stock goods article listing offer content movie film title "
    "video show anime book isbn song track game app recipe joke news paper publication patent "
    "document doc post tweet question page url ad",
    *("session", "order basket cart invoice transaction", "playlist", "album", "artist band"),
    *("group community club team", "channel forum subreddit", "event meeting", "job vacancy"),
    "business company firm organization organisation institution employer merchant store shop "
    "restaurant hotel venue poi location place",
    *("tag hashtag keyword word term token topic category genre", "brand", "skill", "ingredient"),
    *("course", "project repo repository", "journal conference", "query", "device"),
    *("gene protein", "drug compound chemical", "disease phenotype", "symptom", "pathway"),
    *("plant", "pollinator"),
]
_ENTITY_TYPE_BY_NOUN = {noun: nouns.split()[0] for nouns in _ENTITY_TYPES for noun in nouns.split()}
# Nouns for a node's role in an edge, which do not indicate its entity type.
_ROLE_NOUN = re.compile(
    r"node|vertex|entity|source|src|target|dst|dest|destination|origin|from|to|parent|child"
    r"|follow(er|ee|ed|ing|s)|friend|neighbou?r|contact|cit(ing|ed|er)|reference|sender|receiver"
    r"|recipient|call(er|ee)|pay(er|ee)|trust(er|or|ee)|mentor|mentee|supervisor|winner|loser"
    r"|(ex|im)porter|lender|borrower|predator|prey"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_SUFFIX = re.compile(r"(ids?|idx|index|key|name|code|no|num|number|uuid|[ab])$")


def get_entity_type(column_name: str) -> str | None:
    """Return the entity type that a column's name denotes, or None if it is unknown."""
    types = map(_ENTITY_TYPE_BY_NOUN.get, _list_head_nouns(column_name))
    return next(filter(None, types), None)


def is_node_column_name(field: str) -> bool:
    """Return whether `field` is a typical name of a column of nodes."""
    if re.search(r"\d\d|[^\w -]", field):
        return False  # a node such as user12 or www.example.org/page
    return (
        bool(re.search(r"[A-Za-z][_ ](?i:id)$|[a-z]I[dD]$", field))
        or get_entity_type(field) is not None
        or any(map(_ROLE_NOUN.fullmatch, _list_head_nouns(field)))
    )


def _list_head_nouns(column_name: str) -> list[str]:
    """Return the possible stems of the last word that is not a suffix such as ID."""
    words = [word.lower() for word in _WORD.findall(column_name)]
    nouns = [word for word in words if not _ID_SUFFIX.fullmatch(word)]
    if not nouns:
        return []
    return [nouns[-1], _ID_SUFFIX.sub("", nouns[-1]), nouns[-1].removesuffix("s")]
