"""The model folder: exact, safe against a kill, and wary of damage."""

import dataclasses
import datetime
import hashlib
import io
import itertools
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path
from typing import ClassVar

import exported
import numpy as np
import pytest
import tomli
from numpy.testing import assert_allclose, assert_array_equal
from toys import HERE, NEW, X, Y, side, small, small_classifier, two_outputs

import mlsurrogate as ms
from mlsurrogate.core import MAPS, Map
from mlsurrogate.storage import folder

AWKWARD_NAMES = ['a "quoted" \\ name', "[[params]]\nname = 'x'", "Θ_e ${HOME}"]


def assert_same(one, other):
    """Equal in every field, to the last bit."""
    if dataclasses.is_dataclass(one):
        assert type(one) is type(other)
        for field in dataclasses.fields(one):
            assert_same(getattr(one, field.name), getattr(other, field.name))
    elif isinstance(one, tuple | list):
        assert len(one) == len(other)
        for pair in zip(one, other):
            assert_same(*pair)
    else:
        assert_array_equal(one, other)


def curves(x, points):
    return np.sin(3 * x[:, :1] + np.linspace(0, 2, points)) * x[:, 1:2]


BUILDS = {
    "automatic": lambda: ms.Regressor(effort="fast").fit(X, np.column_stack([two_outputs(X), np.full(len(X), 0.3)])),
    "field": lambda: ms.Regressor(effort="fast", time_limit=1e-9).fit(X, curves(X, 250)),
    "pools": lambda: small(layers=[4, "pm", 2, "pa", 1], trainer=ms.Momentum(iterations=20)).fit(X, Y),
    "columns": lambda: small(
        inputs=[ms.Column(AWKWARD_NAMES[0], "asinh", (0, 1), out_of_sample="clip"), *AWKWARD_NAMES[1:]],
        outputs=[ms.Column("y", "offset_log")],
        seed=np.int64(3),
        valid_percentage=np.float32(20),
    ).fit(X, Y),
    "classes": lambda: small_classifier(class_weight={True: 2}).fit(X, side(X)),
}


@pytest.mark.parametrize("name", BUILDS)
def test_a_loaded_model_is_the_same_to_the_bit(name, tmp_path):
    model = BUILDS[name]()
    model.save(tmp_path)
    loaded = ms.load(str(tmp_path))
    assert type(loaded) is type(model)
    assert_same(loaded.model_, model.model_)
    assert_same(loaded.settings_, model.settings_)
    for x in (NEW, NEW[0]):
        assert_array_equal(loaded.predict(x), model.predict(x))
        assert_array_equal(loaded.jacobian(x), model.jacobian(x))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again" / "model.toml").read_bytes() == (tmp_path / "model.toml").read_bytes()


@pytest.fixture(scope="module")
def old():
    return small(inputs=["a", "b", "c"]).fit(X, Y)


@pytest.fixture(scope="module")
def new():
    return small(seed=1).fit(X, -Y)


@pytest.fixture
def saved(old, tmp_path):
    old.save(tmp_path / "pump")
    return tmp_path / "pump"


def edit(saved, pattern, replacement):
    text, count = re.subn(pattern, replacement, (saved / "model.toml").read_text(), count=1)
    assert count
    (saved / "model.toml").write_text(text)


def test_the_toml_is_readable(saved):
    text = (saved / "model.toml").read_text()
    document = tomli.loads(text)
    assert (document["format"], document["kind"]) == (3, "regressor")
    assert sorted(os.listdir(saved)) == ["model.toml", document["weights"]]
    assert text.count("[[params]]") == 3
    assert (document["params"][1]["name"], document["params"][1]["phys_max"]) == ("b", X[:, 1].max())


def test_saving_again_retires_only_the_old_weights(saved, new):
    strangers = {"notes.txt", "weights-0123456789abcdef.npz"}
    for name in strangers:
        (saved / name).write_text("mine")
    for _ in range(2):
        new.save(saved)
        assert set(os.listdir(saved)) == {*strangers, "model.toml", folder.read_manifest(saved)["weights"]}
        assert_array_equal(ms.load(saved).predict(NEW), new.predict(NEW))


def test_a_model_toml_of_another_program_is_not_replaced(old, tmp_path):
    (tmp_path / "model.toml").write_text("mesh = 'fine'")
    with pytest.raises(FileExistsError, match="not replaced"):
        old.save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mesh = 'fine'"]


def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(saved, old, new, tmp_path):
    """A copy of the folder around each call that the storage code makes is what a kill there would leave."""
    states, copies = set(), []

    def copy(frame, event, argument):
        if frame.f_code.co_filename == folder.__file__:
            state = tuple(sorted((file.name, file.stat().st_size) for file in os.scandir(saved)))
            if state not in states:
                states.add(state)
                copies.append(shutil.copytree(saved, tmp_path / str(len(copies))))

    sys.setprofile(copy)
    try:
        new.save(saved)
    finally:
        sys.setprofile(None)
    found = [ms.load(place).predict(NEW).tolist() for place in copies]
    assert len(found) >= 6
    count = found.count(old.predict(NEW).tolist())
    assert 0 < count < len(found)
    assert found[count:] == [new.predict(NEW).tolist()] * (len(found) - count)


def test_a_full_disk_keeps_the_old_model(saved, old, new, monkeypatch):
    def refuse(descriptor):
        raise OSError("No space left on device")

    before = sorted(os.listdir(saved))
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="No space"):
        new.save(saved)
    assert sorted(os.listdir(saved)) == before
    assert_array_equal(ms.load(saved).predict(NEW), old.predict(NEW))


def test_a_policy_can_be_changed_in_the_toml(old, tmp_path):
    old.save(tmp_path)
    manifest = tmp_path / "model.toml"
    start, stanza, rest = manifest.read_text().partition("[[params]]")
    manifest.write_text(start + stanza + rest.replace('out_of_sample = "warn"', 'out_of_sample = "clip"', 1))
    assert_allclose(ms.load(tmp_path).predict([9.0, 0.5, 0.5]), old.predict([X[:, 0].max(), 0.5, 0.5]), rtol=1e-12)


def test_a_toml_cut_at_any_line_is_refused(old, tmp_path):
    head = old.model_.heads[0]
    twin = dataclasses.replace(
        head, members=head.members * 2, weights=np.full(2, 0.5)
    )  # without its last stanza, this would still be a model
    ms.Regressor._holding(dataclasses.replace(old.model_, heads=(twin,)), old.settings_).save(tmp_path)
    lines = (tmp_path / "model.toml").read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        (tmp_path / "model.toml").write_text("".join(lines[:count]))
        with pytest.raises(ms.ModelFileError):
            ms.load(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        ("format = 3", "format = 4", "format 4.*upgrade"),
        ('kind = "regressor"', 'kind = "forest"', "kind 'forest'"),
        ('weights = "', 'weights = "../', "is not there"),
        ("phys_min = .*", "phys_min = nan", "not finite"),
        (r"input_columns = \[\s*0", "input_columns = [7", "does not exist"),
        (r'input_maptype = \[\s*"\w+"', 'input_maptype = ["cubic"', "cubic"),
        (r"(?s)(\[\[members\]\].*?layers = \[\s*)5", r"\g<1>5000000000", "does not fit"),
        ('out_of_sample = "warn"\nphys', 'out_of_sample = "wrap"\nphys', "wrap"),
    ],
)
def test_an_edited_toml_is_refused(saved, pattern, replacement, complaint):
    edit(saved, pattern, replacement)
    with pytest.raises(ms.ModelFileError, match=complaint):
        ms.load(saved)


def with_stanzas(path, key, order):
    """Rearrange the stanzas of one key, as an editor would."""
    document = folder.read_toml(path / "model.toml")
    document[key] = [document[key][j] for j in order]
    (path / "model.toml").write_text(folder.toml_text(document), encoding="utf-8")


@pytest.mark.parametrize("key", ["params", "results", "heads", "members"])
def test_moved_stanzas_are_read_rightly_and_repeated_ones_refused(key, tmp_path):
    model = ms.load(HERE / "data" / "format-2" / "regressor")
    model.save(tmp_path)
    count, row = len(folder.read_toml(tmp_path / "model.toml")[key]), {"c": 0.5, "a": 0.2, "b": 0.3}
    with_stanzas(tmp_path, key, range(count)[::-1])
    assert_array_equal(ms.load(tmp_path).predict(row), model.predict(row))
    assert_same(ms.load(tmp_path).model_, model.model_)
    with_stanzas(tmp_path, key, [0, *range(count - 1)])
    with pytest.raises(ms.ModelFileError, match="repeated or missing"):
        ms.load(tmp_path)


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize(
    ("key", "order"), [("params", [1, 0, 2]), ("params", [0, 1, 1]), ("results", [1, 0]), ("results", [0, 0])]
)
def test_moved_or_repeated_stanzas_of_an_old_format_are_refused(number, key, order, tmp_path):
    path = shutil.copytree(HERE / "data" / f"format-{number}" / "regressor", tmp_path / "old")
    with_stanzas(path, key, order)
    with pytest.raises(ms.ModelFileError, match=key):
        ms.load(path)


@dataclasses.dataclass(frozen=True)
class Line(Map):
    name: ClassVar[str] = "line"
    factor: float = 1.0
    offset: float = 0.0

    def forward(self, p):
        return p * self.factor + self.offset


def test_a_map_keeps_all_its_parameters(old, tmp_path, monkeypatch):
    monkeypatch.setitem(MAPS, "line", Line)
    (head,) = old.model_.heads
    maps = Line(0.9, 0.05), MAPS["asinh"](2.0), Line(1.1, -0.05)
    head = dataclasses.replace(head, inputs=dataclasses.replace(head.inputs, maps=maps))
    ms.Regressor._holding(dataclasses.replace(old.model_, heads=(head,)), old.settings_).save(tmp_path)
    assert ms.load(tmp_path).model_.heads[0].inputs.maps == maps


def test_weights_that_are_short_foreign_or_gone_are_refused(saved, new, tmp_path):
    new.save(tmp_path / "other")
    weights, foreign = next(saved.glob("*.npz")), next((tmp_path / "other").glob("*.npz"))
    for content in (weights.read_bytes()[:-100], foreign.read_bytes()):
        weights.write_bytes(content)
        with pytest.raises(ms.ModelFileError, match="cut short, changed or another model's"):
            ms.load(saved)
    weights.unlink()
    with pytest.raises(ms.ModelFileError, match="is not there"):
        ms.load(saved)
    with pytest.raises(FileNotFoundError, match=r"no model\.toml"):
        ms.load(tmp_path)


@pytest.mark.parametrize(
    ("descr", "shape", "compression"),
    [("|O", (1,), zipfile.ZIP_STORED), ("<f8", (10**12,), zipfile.ZIP_STORED), ("<f8", (1,), zipfile.ZIP_DEFLATED)],
    ids=["objects", "false size", "compressed"],
)
def test_a_member_is_checked_even_if_the_hash_is_right(saved, descr, shape, compression):
    member, weights = io.BytesIO(), next(saved.glob("*.npz"))
    np.lib.format.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(weights, "a", compression) as archive:
        archive.writestr("extra.npy", member.getvalue() + bytes(8))
    edit(saved, 'sha256 = ".*"', f'sha256 = "{hashlib.sha256(weights.read_bytes()).hexdigest()}"')
    with pytest.raises(ms.ModelFileError, match=r"Python objects|compressed"):
        ms.load(saved)


def test_labels_that_need_pickle_are_refused_before_the_build(tmp_path):
    labels, model = np.where(side(X), datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)), small_classifier()
    with pytest.raises(TypeError, match="without pickle"):
        model.build(X, labels, write_model_to=tmp_path)
    assert not hasattr(model, "classes_")


def test_a_range_that_is_widened_in_the_toml_stays_quiet(old, tmp_path):
    old.save(tmp_path)
    edit(tmp_path, r"phys_max = .*", "phys_max = 50.0")
    assert not ms.load(tmp_path).model_.inputs.message(np.array([[40.0, *X[0, 1:]]]))
    edit(tmp_path, r"phys_min = .*", "phys_min = 60.0")
    with pytest.raises(ms.ModelFileError, match="phys_min lies above phys_max"):
        ms.load(tmp_path)


def test_a_model_whose_reported_error_overflowed_still_loads(old, tmp_path):
    old.save(tmp_path)
    edit(tmp_path, r"rmse = \[\s*[^,]+", "rmse = [inf")
    assert_array_equal(ms.load(tmp_path).predict(NEW), old.predict(NEW))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_a_plain_file_is_ever_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileExistsError, match="only a file can be replaced"):
        folder.replace_file(tmp_path / "pipe", b"")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("readable", [200, 0])
def test_lists_are_stored_in_the_toml_or_among_the_arrays(readable, old, tmp_path, monkeypatch):
    monkeypatch.setattr("mlsurrogate.storage.surrogates.READABLE", readable)
    model, x = exported.bent()
    model.settings_ = old.settings_
    model.save(tmp_path)
    assert ("input_x_mean" in (tmp_path / "model.toml").read_text()) == bool(readable)
    assert_array_equal(ms.load(tmp_path).predict(x), model.predict(x))


def at_each_step(action, interruption, prepare):
    """Run `action` once for each call that the storage code makes, with `interruption` just before that call."""

    def count_down(frame, event, argument):
        nonlocal calls
        if event in ("call", "return") and frame.f_back and frame.f_back.f_code.co_filename == folder.__file__:
            calls -= 1
            if calls == 0:
                interruption()

    for step in itertools.count(1):
        calls = step
        prepare()
        sys.setprofile(count_down)
        try:
            result = action()
        finally:
            sys.setprofile(None)
        if calls > 0:
            assert step > 10
            return
        yield result


def put(path, value, note=""):
    folder.write(path, "toy", {"value": value, "note": note}, {"value": np.array([value])})


def whole(found):
    document, arrays = found
    return arrays["value"].tolist() == [document["value"]]


@pytest.mark.parametrize("before", [None, 0, 1], ids=["empty", "another model", "the same weights"])
def test_saves_that_overlap_leave_a_whole_model(before, tmp_path, monkeypatch):
    def prepare():
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        if before is not None:
            put(tmp_path, before)

    def others():
        put(tmp_path, 1)
        put(tmp_path, 2)

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for _ in at_each_step(lambda: put(tmp_path, 1, "edited"), others, prepare):
        assert whole(folder.read(tmp_path))


def test_a_reader_during_a_save_gets_a_whole_model(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    assert all(
        map(whole, at_each_step(lambda: folder.read(tmp_path), lambda: put(tmp_path, 2), lambda: put(tmp_path, 1)))
    )


def test_saving_the_same_model_again_changes_nothing_unless_it_mends_the_folder(saved, old):
    before = {file: file.read_bytes() for file in saved.iterdir()}
    old.save(saved)
    assert {file: file.read_bytes() for file in saved.iterdir()} == before
    next(saved.glob("*.npz")).write_bytes(b"damaged")
    old.save(saved)
    assert_array_equal(ms.load(saved).predict(NEW), old.predict(NEW))


def test_a_model_of_a_later_format_is_not_replaced(saved, new):
    edit(saved, f"format = {folder.FORMAT}", f"format = {folder.FORMAT + 1}")
    before = {file: file.read_bytes() for file in saved.iterdir()}
    with pytest.raises(FileExistsError, match="later format"):
        new.save(saved)
    assert {file: file.read_bytes() for file in saved.iterdir()} == before


posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and permissions")


@posix
def test_a_save_keeps_permissions(saved, new):
    for file in saved.iterdir():
        file.chmod(0o600)
    new.save(saved)
    assert [file.stat().st_mode & 0o777 for file in saved.iterdir()] == [0o600, 0o600]


@posix
def test_a_save_goes_through_links(saved, new, tmp_path):
    mirror = tmp_path / "mirror"
    mirror.mkdir()
    for file in saved.iterdir():
        (mirror / file.name).symlink_to(file)
    (tmp_path / "latest").symlink_to(tmp_path / "not yet")
    new.save(mirror)
    new.save(tmp_path / "latest")
    assert (mirror / "model.toml").is_symlink()
    for place in (saved, mirror, tmp_path / "not yet"):
        assert_array_equal(ms.load(place).predict(NEW), new.predict(NEW))


def test_old_weights_that_cannot_be_removed_do_not_fail_a_save(saved, new, monkeypatch):
    def unlink(path, unlink=Path.unlink, **keywords):
        if path.suffix == ".npz":
            raise PermissionError("the file is in use")
        unlink(path, **keywords)

    monkeypatch.setattr(Path, "unlink", unlink)
    new.save(saved)
    assert_array_equal(ms.load(saved).predict(NEW), new.predict(NEW))


def test_a_folder_that_refuses_files_and_a_missing_drive_are_named(old, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(13, "Access is denied")

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match=r"cannot save to .*Access is denied"):
        patch.setattr(os, "open", refuse)
        old.save(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError, match="there is no drive"):
        patch.setattr(Path, "exists", lambda path: False)
        old.save(tmp_path)


def test_a_checkpoint_with_deleted_models_keeps_its_numbers_and_its_last(old, new, tmp_path):
    for name, model in {"0000": old, "0002": old, "0003": new, "notes": old}.items():
        model.save(tmp_path / name)
    assert [entry.number for entry in ms.read_checkpoint(tmp_path)] == [0, 2, 3]
    for number in (-1, 3):
        assert_array_equal(ms.load_model_from_checkpoint(tmp_path, number).predict(NEW), new.predict(NEW))
    with pytest.raises(ValueError, match="holds models 0, 2, 3, so there is no model 1"):
        ms.load_model_from_checkpoint(tmp_path, 1)
    small().build(X, Y, checkpoint_address=tmp_path)
    assert [entry.number for entry in ms.read_checkpoint(tmp_path)][:4] == [0, 2, 3, 4]
