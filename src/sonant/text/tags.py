"""The tags with which transcribers mark what is not a word, such as [noise] and <unk>."""

import re

_MAY_HAVE_TAGS = re.compile(r"[\[{<(*［＜]|\+\+|[!%]\w")
_TAG = re.compile(
    r"""
      (?<!<)[<＜](?!\s)(?P<angle>[^<>＜＞]{1,80})(?<!\s)[>＞](?!>)  # <<These>> are typed quotes.
    | [\[{［]{1,2}(?P<square>[^\[\]{}［］]{1,80})[\]}］]{1,2}
    | \({1,2}(?P<round>[^()]{1,80})\){1,2}
    | \*(?P<starred>[^*]{1,80})\*
    | (?<![\w+])\+\+[^\s+]{1,80}\+\+  # CMU Sphinx's fillers.
    | (?<!\S)(?:!(?:sil|null|sent_start|sent_end)|%hesitation)\b  # Kaldi's, HTK's and NIST's.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_EVENT = re.compile(
    "noises?|laugh(s|ing|ter)?|chuckl(es?|ing)|giggl(es?|ing)|cough(s|ing)?|sigh(s|ing)?"
    "|breath(s|es|ing)?|sneez(es?|ing)|sniff(s|ing)?|(lip)?smacks?|throat|applause|clapping"
    "|cheer(s|ing)|music|silence|sil|pause|inaudible|unintelligible|indistinct|unclear|crosstalk"
    "|overlap(ping)?|disfluency|hesitation|beeps?|static|ring(s|ing)|foreign|unk|spn|nsn|pad"
    "|rires?|risas?|risos|lachen|lacht|смех|applaudissements|aplausos|applaus"
)
_QUALIFIER = re.compile("background|audience|loud|long|short|clears|lip|deep|vocali[sz]ed|spoken")
# Subtitles write these with a capital, as they would a name.
_OTHER_SOUND = re.compile(
    r"\w{3,}ing|(bang|bark|bell|buzz|buzzer|chatter|cheer|chime|clap|click|crash|crowd|door|echo"
    "|engine|exhale|explosion|footstep|gasp|groan|grunt|gulp|gunfire|gunshot|hiccup|horn|hum|inhale"
    "|knock|moan|mumble|murmur|phone|rain|ring|scoff|scream|shout|sing|siren|sniffle|snore|snort"
    "|sob|song|sound|swallow|thud|thunder|tone|traffic|whisper|whistle|wind|yawn|yell|voice)s?"
    "|cries|crying|blank|break|bleep|cut|end|sic|skip|censored|redacted|expletive|name|unknown|other"
    "|speaker|speech|narrator|interviewer|host|man|woman|filler|garbage|instrumental|intro|outro"
    "|chorus|verse|interruption|stutter|m[uúü][sz]i(que|k|c?a|ka|ek)|muzyka|музыка|аплодисменты"
    "|шум|bruits?|ruidos?|rumore|geräusche?|gelächter|gelach|husten|toux|risate|applausi|beifall"
    "|silencio|stille|unverständlich|ininteligible"
)
_HONORIFIC = re.compile(r"(Mrs?|Ms|Miss|Dr|Prof|Sir|Lord|Lady|Mme|St)\.? [A-Z]")
# An editor's insertion is read aloud, and has such words: he [the President] said.
_FUNCTION_WORD = re.compile(
    "the|an|and|or|but|of|to|in|on|at|for|with|from|by|as|that|this|which|who|is|are|was|were|be"
    "|had|has|have|not|i|he|she|it|we|you|they|his|her|him|its|my|our|their|them"
)
# Switchboard's mark for a word that is said while laughing.
_LAUGHED = "laughter-"
_MAX_TAG_WORDS, _MAX_EVENT_WORDS, _MAX_AFFIX_LETTERS = 3, 5, 3
# Such as {ns} for a noise.
_MAX_CODE_LETTERS = 3


def remove_tags(text: str) -> str:
    """The text without its tags, and unchanged if it has no brackets to lose.

    Square, curly and angle brackets hold a tag unless they hold a phrase or a part of a word.
    Parentheses and asterisks hold one only if they name an event, as in (laughs). A name, as
    in [Smith], and Switchboard's made-up words, as in {alrighty}, lose only their brackets.
    """
    if not _MAY_HAVE_TAGS.search(text) or (untagged := _TAG.sub(_spoken_part, text)) == text:
        return text
    return "\n".join(" ".join(line.split()) for line in untagged.split("\n"))


def _spoken_part(match: re.Match[str]) -> str:
    if match.lastgroup is None:
        return " "
    inside = match[match.lastgroup]
    if match.lastgroup == "square" and inside.lower().startswith(_LAUGHED):
        return f" {inside[len(_LAUGHED) :]} "
    if not _is_tag(match, inside):
        return match[0]
    # In its brackets, it would be taken for a tag once its case has changed.
    return inside if match.lastgroup == "square" and _is_spoken(match, inside) else " "


def _is_spoken(match: re.Match[str], inside: str) -> bool:
    """Whether brackets that could hold a tag hold a name or a made-up word."""
    # A colon makes it the label of a speaker.
    if match.string.startswith(":", match.end()) or re.search(r"[\d_]", inside):
        return False
    if _HONORIFIC.match(inside):
        return True
    words = _WORD.findall(inside)
    kinds = (_EVENT, _QUALIFIER, _OTHER_SOUND)
    if not words or any(kind.fullmatch(word.lower()) for word in words for kind in kinds):
        return False
    if match[0] == f"{{{inside}}}" and inside.isalpha() and inside.islower():
        return len(inside) > _MAX_CODE_LETTERS
    return all(each[0].isupper() for each in inside.split()) and not inside.isupper()


def _is_tag(match: re.Match[str], inside: str) -> bool:
    words, num_words = _WORD.findall(inside.lower()), len(inside.split())
    names_an_event = any(map(_EVENT.fullmatch, words))
    if match.lastgroup in ("round", "starred"):
        return names_an_event and all(
            _EVENT.fullmatch(word) or _QUALIFIER.fullmatch(word) for word in words
        )
    if not words:
        return not any(map(str.isdigit, inside))
    if names_an_event and num_words <= _MAX_EVENT_WORDS:
        return True
    if match.lastgroup == "angle" and num_words == 1:
        return True
    around = match.string[max(match.start() - 1, 0) : match.start()]
    around += match.string[match.end() : match.end() + 1]
    # Scripts without spaces have no case, and there every tag touches a letter.
    if len(inside) <= _MAX_AFFIX_LETTERS and around.lower() != around.upper():
        return False
    is_phrase = any(map(_FUNCTION_WORD.fullmatch, inside.lower().split()))
    return num_words <= _MAX_TAG_WORDS and not is_phrase
