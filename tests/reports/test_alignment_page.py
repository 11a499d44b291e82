import base64
import hashlib
from html.parser import HTMLParser
from types import SimpleNamespace

from sonant.records import AlignedWord, Alignment, Difference
from sonant.reports.alignment import alignment_page

HOSTILE = '"></script><img/src=x/onerror=alert(1)>{{7*7}}<!--'


class Page(HTMLParser):
    """Every element, with the text that follows its opening tag."""

    def __init__(self, alignment, audio="data:audio/webm;base64,", facts=None):
        super().__init__()
        self.elements = []
        self.feed(alignment_page(alignment, audio, facts or {}, []))

    def handle_starttag(self, tag, attributes):
        self.elements.append(SimpleNamespace(tag=tag, attributes=dict(attributes), text=""))

    def handle_data(self, data):
        if self.elements and not self.elements[-1].text:
            self.elements[-1].text = data

    def tagged(self, tag):
        return [each for each in self.elements if each.tag == tag]

    def having(self, attribute):
        return [each for each in self.elements if attribute in each.attributes]

    def lines(self):
        lines = []
        for each in self.elements:
            if each.tag == "p" and "dir" in each.attributes:
                lines.append([])
            elif "data-start" in each.attributes:
                lines[-1].append((each.text, each.attributes.get("class")))
        return lines


def aligned(text, differences=(), **kinds):
    """A word every 10 s. A keyword gives that word's status, or its low confidence."""
    words = []
    for n, word in enumerate(text.split()):
        kind = kinds.get(word, 0.9)
        status, confidence = (kind, 0) if isinstance(kind, str) else ("aligned", kind)
        end = 10 * n + (status != "unspoken") * len(word)
        words.append(AlignedWord(word, 10 * n, end, confidence, status))
    return Alignment(
        "/a.wav", 10 * len(words), text, tuple(words), (), differences=tuple(differences)
    )


def test_the_text_keeps_its_lines_and_each_difference_its_place():
    differences = [
        Difference(40, 41, "e", "EH", 0.9, 4, 5),
        Difference(12, 18, "", "UM WELL", 0.8, 2, 2),
        Difference(20, 20, "c d", "", 0.7, 2, 4),
        Difference(65, 69, "", "BYE", 0.6, 7, 7),
    ]
    kinds = {"b": "estimated", "c": "unspoken", "d": "unspoken", "f": 0.2, "gggg": "annotation"}
    page = Page(aligned("a b c\r\nd\n\n  e\tf gggg\n", differences, **kinds))
    assert page.lines() == [
        [("a", None), ("b", "estimated"), ("UM WELL", "untranscribed"), ("c", "unspoken")],
        [("d", "unspoken")],
        [],
        [("e", "changed"), ("EH", "instead"), ("f", "unsure"), ("gggg", "annotation")],
        [("BYE", "untranscribed")],
    ]
    marks = page.having("data-start")
    jumps = [(b.text, marks[int(b.attributes["data-mark"])].text) for b in page.having("data-mark")]
    assert jumps == [("0:00:40", "e"), ("0:00:12", "UM WELL"), ("0:00:20", "c"), ("0:01:05", "BYE")]
    assert "c d" in [cell.text for cell in page.tagged("td")]
    assert [each.attributes["x"] for each in page.tagged("rect")][:2] == ["17.143%", "92.857%"]


def test_the_page_holds_its_audio_and_allows_only_its_own_script():
    audio = "data:audio/webm;base64,AAEC"
    alignment = aligned(
        f"{HOSTILE} \x00\udcff", [Difference(1, 2, "", HOSTILE, 1, 1, 1)], **{HOSTILE: 0.1}
    )
    page = Page(alignment, audio, {HOSTILE: HOSTILE})
    recording, script = page.tagged("script")
    assert recording.text == audio
    digest = base64.b64encode(hashlib.sha256(script.text.encode()).digest()).decode()
    [policy] = page.having("http-equiv")
    rules = dict(rule.split(" ", 1) for rule in policy.attributes["content"].split("; "))
    assert (rules["default-src"], rules["script-src"]) == ("'none'", f"'sha256-{digest}'")
    assert page.having("src") + page.having("href") + page.tagged("img") == []
    assert [text for text, _ in page.lines()[0]] == [HOSTILE, HOSTILE, "\ufffd\ufffd"]
    assert page.tagged("title")[0].text == "Alignment report"


def test_of_too_many_differences_the_first_are_listed():
    page = Page(
        aligned("a " * 1_100, [Difference(n, n, "a", "", 1, n, n + 1) for n in range(1_100)])
    )
    assert len(page.having("data-mark")) == 1_000
    assert "Differences: 1,100" in [each.text for each in page.tagged("h2")]


def test_an_endless_line_is_cut_at_a_sentence_end_if_it_has_one():
    page = Page(aligned("a. " + "a " * 598 + "a. " + "a " * 1_010))
    assert [len(line) for line in page.lines()] == [600, 1_000, 10]


def test_an_empty_alignment_has_a_page():
    assert any(each.text.startswith("No difference") for each in Page(aligned("")).tagged("p"))
