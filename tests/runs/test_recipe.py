import pytest

from sonant.errors import UsageError
from sonant.models import ConformerConfig, Wav2Vec2Config
from sonant.runs.recipe import load_recipe


def test_settings_override_a_file_which_overrides_the_default(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b"\xef\xbb\xbf[model]\r\nsize = 64\r\nnum_layers = 2\r\n")
    recipe = load_recipe(path, {"model.size": 32})
    assert (recipe.model.size, recipe.model.num_layers) == (32, 2)
    assert recipe.data == load_recipe("conformer-small", {}).data


def test_the_default_recipe_spells_out_the_default_conformer():
    assert load_recipe("conformer-small", {}).model == ConformerConfig()


def test_another_type_of_model_inherits_no_keys():
    assert load_recipe("conformer-small", {"model.type": "wav2vec2"}).model == Wav2Vec2Config()


def test_length_follows_the_corpus_within_bounds():
    keys = {"epochs_per_minute": 1, "max_epochs": 10, "min_steps": 50, "max_steps": 500}
    length = load_recipe("conformer-small", {"length": keys}).length
    assert [length.total_steps(size, 2 * size) for size in (1, 8, 20, 900)] == [50, 128, 400, 500]
    assert load_recipe("conformer-small", {"length.steps": 3}).length.total_steps(450, 900) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.szie": 3}, "unknown field `szie` - at `model`. Did you mean model.size"),
        ({"learning_rate": 1}, "Did you mean optimizer.learning_rate"),
        ({"text.remove_punctuation": "False"}, "Values are TOML.*false"),
        ({"optimizer.learning_rate": "fast"}, "optimizer.learning_rate"),
        ({"optimizer.learning_rate": float("nan")}, "optimizer.learning_rate"),
        ({"data.speeds": []}, "data.speeds"),
        ({"model.num_layers": 10**6}, "model.num_layers"),
        ({"model": 3}, "model"),
        ({"model.type": "wav2vec"}, "`model.type` is 'wav2vec', and must be one of: .*wav2vec2"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        load_recipe("conformer-small", settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = = 1", "line 1"),
        (b"# caf\xe9", "not UTF-8"),
        ("seed = 1".encode("utf-16"), "Save it as UTF-8"),
        ("seed = 1".encode("utf-16-le"), "Save it as UTF-8"),
        ("\nseed =\xa01".encode(), r"line 2.*'seed =\\xa01'"),
        (b"seed = [1,\n\n", r"end of document.*'seed = \[1,'"),
        (b"sead = 1", "sead"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(UsageError, match=f"mine.toml.*{message}"):
        load_recipe(tmp_path / "mine.toml", {})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends_and_the_marks_of_joined_files_change_nothing(tmp_path, end):
    path = tmp_path / "mine.toml"
    path.write_bytes(f"\ufeffseed = 3{end}\ufeff[model]{end}size = 64{end}".encode())
    assert load_recipe(path, {}) == load_recipe(None, {"seed": 3, "model.size": 64})


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UsageError, match="conformer-small"):
        load_recipe("conformer-huge", {})


def test_a_streaming_model_is_trained_further_with_its_own_recipe():
    recipe = load_recipe("lstm-streaming", {"model.size": 8})
    assert load_recipe(None, {}, recipe.model) == recipe
