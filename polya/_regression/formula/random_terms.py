"""The terms of a formula that are random intercepts, written as in lme4: (1 | g), (1 | a/b) and (1 | a:b)."""

import re

# A name in backticks, a call's parentheses, or any other character but a bar.
_PIECE = r"(?:`[^`]*`|\([^()]*\)|[^()|`])"
_TERM = re.compile(rf"(\+\s*)?(?<![\w.])\(({_PIECE}*)\|+({_PIECE}*)\)")
_NAME = r"`[^`]*`|[\w.]+"
_NAMES = re.compile(rf"\s*({_NAME})\s*([/:]\s*({_NAME})\s*)*")


def split_random(text: str) -> tuple[str, dict[str, list[str]]]:
    """The formula without them, and each random factor's columns.

    In a/b, b has both columns. It is named "b" or, if another factor has that name, "a:b".
    """
    if not isinstance(text, str):
        raise TypeError(f"A formula is a string such as '~ dose + C(litter)'; got {text!r:.80}.")
    factors: list[tuple[str, list[str]]] = []

    def taken(term: re.Match[str]) -> str:
        before, after = text[: term.start()].strip(), text[term.end() :].strip()
        if before.count("(") > before.count(")"):
            return term[0]
        written = term[0].lstrip("+ ")
        if term[2].strip() != "1":
            raise ValueError(
                f"{written} is a random slope, and there are only random intercepts. For intervals that allow for an "
                f"effect which varies between levels, drop it and pass cluster={term[3].strip(' `')!r}. For each "
                "level's own slope, use an interaction."
            )
        if not (_NAMES.fullmatch(term[3]) and (term[1] or before[-1:] in "~") and after[:1] in "+-"):
            raise ValueError(
                f"{written} in {text!r} cannot be read. A random intercept is a term of its own that names columns, "
                "as in '~ dose + (1 | litter)' or '~ (1 | region/store)'."
            )
        columns: list[str] = []
        for part in re.findall(r"(?:`[^`]*`|[^/`])+", term[3]):
            own = [name.strip("`") for name in re.findall(_NAME, part)]
            columns = list(dict.fromkeys(columns + own))
            if any(set(columns) == set(known) for _, known in factors):
                raise ValueError(f"{text!r} has the random intercept of {':'.join(columns)} twice. Drop one.")
            factors.append((":".join(own), columns))
        return "" if term[1] else "1"

    fixed = _TERM.sub(taken, text)
    names = [name for name, _ in factors]
    return fixed, {name if names.count(name) == 1 else ":".join(columns): columns for name, columns in factors}
