"""How recognition says no: the site, the pattern, and what to write in its place."""

from bayes_sparse._runtime.errors import UnsupportedModel


def refusal(site: str, reason: str, advice: str = "") -> UnsupportedModel:
    return UnsupportedModel(f"Site {site!r} {reason}. {advice}".rstrip())


def listed(names: list[str]) -> str:
    """The first few names, quoted, as a phrase."""
    quoted = [*map(repr, names[:4]), *(["others"] if len(names) > 4 else [])]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
