import pytest

from sonant.corpus import read_corpus
from sonant.corpus.table.rows import MAX_ROW_CHARACTERS
from sonant.errors import CorpusError, SonantWarning
from sonant.records import Utterance


@pytest.fixture
def read(tmp_path):
    def read(content, name="list.csv"):
        (tmp_path / name).write_text(content)
        return read_corpus(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('audio,text\na.wav,"one\nb.wav,two\nc.wav,three"', ['"one', "two", 'three"']),
        ('text\taudio\n"one\ta.wav\ntwo"\tb.wav', ['"one', 'two"']),
        ('text,audio\n"one\n\ntwo, three",a.wav', ["one two, three"]),
        ('path\tsentence\na.mp3\t"""Bye,"" she said."', ['"Bye," she said.']),
        ('audio, text\na.wav, "one, two" \nb.wav , 5" disk', ["one, two", '5" disk']),
        ("audio,text\na.wav,one\naudio,text\nb.wav,two,,", ["one", "two"]),
        ("audio,text\na.wav,NA\nb.wav,007\nc.wav,\nd.wav", ["NA", "007", "", None]),
        ("audio;text\na.wav;one, two, three", ["one, two, three"]),
        ("path,audio,sentence,text\nx,a.wav,y,one", ["one"]),
        ("Filename\na.wav", [None]),
        ("[Draft] recordings,\naudio,text\na.wav,one", ["one"]),
        ("path,format\na.wav,wav\nb.wav,mp3\nc.wav,wav", [None] * 3),
        ("audio,label,kind\na.wav,open,x\nb.wav,file,text", [None] * 2),
        ("audio,label\na,open\nb,file\nc,close", [None] * 3),
        ("Audio,May\npath,notes\na.wav,x", [None]),
        ("a|open\nb|file\nc|close", ["open", "file", "close"]),
        ('"a|hi, you|hi, you"\n"b|a ""b"", c"\nc|ok|ok', ["hi, you", 'a "b", c', "ok"]),
        ("a||\nb|ok|ok", ["", "ok"]),
        ("audio, text, notes\na.wav, one, x\nb.wav, two, y", ["one", "two"]),
        ("audio,text,speaker\na.wav, one, june", ["one"]),
        ("audio,text,notes\na.wav,one,\nb.wav,two,noisy\nc.wav,3,", ["one", "two", "3"]),
        ('audio,text,notes\na.wav,"one", x\nb.wav,"two",3', ["one", "two"]),
        ("audio,text,votes\na.wav,one,3\nb.wav,two,N/A", ["one", "two"]),
        ("audio,text,speaker\na.wav,one,19\nb.wav,two,june", ["one", "two"]),
        ("audio,text,age\na.wav,one,21\nb.wav,two,22\nc.wav,3,60+ years", ["one", "two", "3"]),
        ("audio,text,notes\na.wav,Room 101,2 speakers\nb.wav,hi,1 speaker", ["Room 101", "hi"]),
        ("audio,text,speaker\na.wav,one,Ann\nb.wav,Good day, Ann", ["one", "Good day"]),
        ("My talk 2||\nValues||\na|one|one", ["one"]),
        ("a|one,,\nb|two,,\n,,", ["one", "two"]),
        ("a|one;\nb|two, three;", ["one", "two, three"]),
        ("a|one,,\nb|x, y, z\nc|x, y,", ["one", "x, y, z", "x, y"]),
        ("a|well,,,\nb|two,,", ["well,", "two"]),
        ("a|well,", ["well,"]),
        ("a|well,\nb|x, y\nc|so;", ["well,", "x, y", "so;"]),
        ("a|1 b,|one b,,,\nb|2 b|two b,,,,\nc|3 b|,,,,", ["one b,", "two b", "3 b"]),
        ("a|1 b,|one b,\nb|2 b|two b\nc|3 b|three b", ["one b,", "two b", "three b"]),
        ("a|1 b|one b,\nb|2 b|two b\nc|3 b|three b", ["one b,", "two b", "three b"]),
        ('"a|well,";;\n"b|say ""no""";;\nc|ok;;', ["well,", 'say "no"', "ok"]),
        ('"a|a ""b""", c," ""d"""\nb|ok,,', ['a "b", c, "d"', "ok"]),
        ("a|one\t\t\nb|two,\t\t", ["one", "two,"]),
        ("audio|text,,\na.wav|x, y, z\nb.wav|two,,", ["x, y, z", "two"]),
        ("audio_name|text\na|hello", ["hello"]),
        ("a|1984|nineteen eighty-four\nb|Dr. No|Doctor No", ["nineteen eighty-four", "Doctor No"]),
        ("a|Ann|good day\nb|Ann|bye now", ["good day", "bye now"]),
        ('id|text\na|"One|"one\nb|"Two"|\nc|"a ""b"""', ['"one', '"Two"', 'a "b"']),
    ],
)
def test_text_stays_as_it_was_meant(read, content, texts):
    assert [each.text for each in read(content)] == texts


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("audio,text,notes\na.wav,one\nb.wav,two,a dog barks\nc.wav,3", ["one", "two", "3"]),
        ("audio,text,notes\na.wav, one,x\nb.wav,two", ["one", "two"]),
        ("audio,speaker,text,x\na.wav,s,one\nb.wav,s,two,y\nc.wav,s,3", ["one", "two", "3"]),
        ("audio,text,notes\na.wav,one,2\nb.wav,two,noisy", ["one", "two"]),
        ("audio,text,votes\na.wav,hi,3\nb.wav,Hello,world\nc.wav,so,", ["hi", "Hello", "so"]),
        ("audio,text,duration\na.wav,hi,3\nb.wav,In May, 1984", ["hi", "In May"]),
        ("audio,speaker,text,x\na.wav,s,hi,\nb.wav,Doe, Jo,hi", ["hi", "Jo"]),
        ("audio,text,speaker\na.wav,one,Bob\nb.wav,Good day, Ann", ["one", "Good day"]),
        ("audio,text,notes\na.wav,It is 1,500 dollars\nb.wav,two,", ["It is 1", "two"]),
    ],
)
def test_a_cell_that_may_have_shifted_is_read_and_named(read, content, texts):
    with pytest.warns(SonantWarning, match="line [23]: .* is taken for a cell of its own"):
        assert [each.text for each in read(content)] == texts


@pytest.mark.parametrize(
    ("columns", "rows", "times"),
    [
        ("offset;duration", ["1,234;2,083"], [(1.234, 2.083)]),
        ("offset;duration", ["1,234;3", "120;0,5"], [(1.234, 3), (120, 0.5)]),
        ("Begin Time (s);End Time (s)", ["1;3"], [(1, 2)]),
        ("start;length", ["1;3"], [(1, 3)]),
        ("onset;end;length", ["1;3;40"], [(1, 2)]),
        ("start_msec;end_msec", ["1000;3000"], [(1, 2)]),
        ("from;to", ["1;3"], [(1, 2)]),
        ("from;to;length", ["en;de;40"], [(None, None)]),
        ("Start [ms];end_ms", ["1500;2750"], [(1.5, 1.25)]),
        ("start_time;end_time;duration", [";1.1;1.1", ";;2"], [(0, 1.1), (None, 2)]),
    ],
)
def test_times(read, columns, rows, times):
    utterances = read(f"audio;{columns}\n" + "\n".join(f"a.wav;{row}" for row in rows))
    assert [(each.offset, each.duration) for each in utterances] == times


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.wav,hello\nb.wav,there", "has no header.*'a.wav,hello'.*audio,text"),
        ("audio,text\na.wav,hello, there", "line 2: 3 cells.*double quotes"),
        ("audio,text,,\na.wav,hello, there,,", "line 2: 5 cells"),
        ("audio,text,notes\na.wav,hi,\nb.wav,hello, there,", "line 3: 4 cells"),
        ("audio,text,notes\na.wav,Hello, world", "line 2: 'world', under 'notes'.*double quotes"),
        ("audio,text,notes\na.wav,Hello, world,\nb.wav,Yes, sir,", "line 2: 'world'"),
        ("audio,text,notes\na.wav,hi,x\nb.wav,Hello, world", "line 3: 'world'"),
        ("audio,text,notes\na.wav,hi,x\nb.wav, Hello, world", "line 3: 'world'"),
        ("audio,text,notes\na.wav, Hello, world", "line 2: 'world'"),
        ("audio, text, notes\na.wav, hi\nb.wav, Hello, world", "line 3: 'world'"),
        ('audio,text,notes\na.wav,Say "no", then go', "line 2: 'then go'"),
        ("audio;text;speaker\na.wav;Oui ; merci", "line 2: 'merci'"),
        ("audio,text,notes\na.wav,It cost 1,000 dollars", "line 2: '000 dollars'"),
        ("audio,text,notes\na.wav,On May 5, 1984", "line 2: '1984'"),
        ("audio,text,notes\na.wav,hi\nb.wav,Hello, Ann\nc.wav,so", "line 3: 'Ann'"),
        ("audio,text,notes\na.wav,hi,ok\nb.wav,Hello, world\nc.wav,so,ok", "line 3: 'world'"),
        ("audio\tspeaker\ttext\tx\na.wav\ts\thi\ty\nb.wav\tho\ty", "line 3: 3 cells"),
        ("audio,text\na.wav,hello\nthere", "line 3: 'there' is not the name of a recording"),
        ('text,audio\n"hello\nthere,a.wav', "line 2: a quote opens a cell"),
        ("audio,text\n,hello", 'line 2: "audio" is missing'),
        ("audio,text,Text\na.wav,a,b", "line 1: the columns 'text' and 'Text'"),
        ("file,path\na.wav,b.wav", 'could both be "audio"'),
        ("audio,text\nC:\\clips\\a.wav,hello", "line 2: .*Windows"),
        ("audio;offset\na.wav;0:12", 'line 2: "offset" is .*Give seconds'),
        ("audio;offset\na.wav;1.234\na.wav;2,5", "line 2: 1.234 may be a decimal or thousands"),
        ("audio\toffset\na.wav\t987\na.wav\t1,234", "line 3: 1,234 may be"),
        ("audio,start,end\na.wav,2,1", "line 2: it ends at 1 s"),
        ("wav,start,stop,duration\na.wav,0,48000,3", "line 2: .*all three in seconds"),
        ("audio,onset,offset\na.wav,1,2", "line 1: the columns 'onset' and 'offset'.*\"end\""),
        ("audio,t0,end\na.wav,1,2", "line 1: the column 'end' gives ends"),
        ("a.wav,wav\nb.wav,mp3", "has no header"),
        ("a|hello there|John Smith\nb|good day|Mary Jones", "third column"),
        ("a|你好|0\nb|再见|1", "third column"),
        ("a|one\nb", "line 2: 0 bars"),
        ('a|"one\ntwo three"|four', "line 2: 'two three\"' is not the name of a recording"),
        ("", "lists no utterances"),
        ("a|one|two|three", "line 1: 3 bars"),
        ("a.wav|good day|0\nb.wav|good night|1", r"third column.*audio\|text\|speaker"),
        pytest.param(
            'text,audio\n"' + ("x" * 999 + "\n") * (MAX_ROW_CHARACTERS // 900),
            "line 2: a row of more than",
            id="long",
        ),
    ],
)
def test_what_is_doubtful_is_named_with_its_fix(read, content, message):
    with pytest.raises(CorpusError, match=message) as error:
        read(content)
    assert "list.csv" in str(error.value)


def test_recordings_are_found_without_their_folder_or_suffix(read, tmp_path):
    (tmp_path / "clips").mkdir()
    names = ["a.mp3", "clips/b.mp3", "clips/c.1.mp3", "clips/d.flac"]
    for name in (*names, "clips/d.mp3"):
        (tmp_path / name).touch()
    utterances = read("path\na.mp3\nb.mp3\nc.1\nclips/d")
    assert [each.audio for each in utterances] == [tmp_path / name for name in names]


def test_every_usual_subfolder_is_searched(read, tmp_path):
    files = [tmp_path / name for name in ("clips/a.wav", "wavs/b.wav", "wav/c.wav")]
    for file in files:
        file.parent.mkdir()
        file.touch()
    assert [each.audio for each in read("path\na.wav\nb.wav\nc")] == files


@pytest.mark.parametrize(
    ("columns", "name", "offset"),
    [("start,until", "until", 1), ("start_frame,end_frame", "start_frame", None)],
)
def test_a_column_that_may_be_a_time_is_not_ignored_in_silence(read, columns, name, offset):
    with pytest.warns(SonantWarning, match=f"'{name}' of .*list.csv is ignored"):
        [utterance] = read(f"audio,{columns}\na.wav,1,2")
    assert (utterance.offset, utterance.duration) == (offset, None)


def test_splits_are_never_mixed(read, tmp_path):
    read("path\tsentence\na.mp3\tone", "train.tsv")
    read("path\tsentence\nb.mp3\ttwo", "test.tsv")
    (tmp_path / "clip_durations.tsv").write_text("clip\tduration[ms]\na.mp3\t1")
    with pytest.raises(CorpusError, match=r"holds manifests: test\.tsv, train\.tsv\. Name"):
        read_corpus(tmp_path)


def test_a_table_as_common_voice_writes_it(data):
    folder, name = data / "corpus-formats" / "commonvoice", "common_voice_en_20005954.mp3"
    text = "The applicants are invited for coffee and visa is given immediately."
    utterances = read_corpus(folder / "common_voice.tsv")
    assert len(utterances) == 5
    assert utterances[0] == Utterance(
        name, folder / "clips" / name, text, "speaker1", language="en"
    )


def test_metadata_as_ljspeech_has_it(data):
    utterances = read_corpus(folder := data / "corpus-formats" / "ljspeech")
    assert len(utterances) == 100
    assert utterances[6].audio == folder / "wavs" / "LJ001-0007.wav"
    assert utterances[6].text.endswith('"forty-two line Bible" of about fourteen fifty-five,')
