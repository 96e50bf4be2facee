"""A build speaks to a person at a terminal, and to nobody else."""

import contextlib
import io
import os
import re
import subprocess
from types import SimpleNamespace

import pytest
from toys import X, Y, python, small

# Without patience, every build counts as a long one.
LONG_BUILD = "import toys, mlsurrogate.progress as p; p.PATIENCE = -1; toys.small({}).build(toys.X, toys.Y)"
LINE = r"building +\d+% .* s  26 links  error \S+"


def on_terminal(code, **streams):
    """What the code shows on a terminal of its own."""
    screen, terminal = pytest.importorskip("pty").openpty()
    python(code, capture_output=False, check=True, **{"stdout": terminal, "stderr": terminal, **streams})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux says that there is no more
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    return shown.decode()


def test_a_terminal_gets_one_line_that_is_rewritten_and_then_cleared():
    assert re.fullmatch(rf"(\r{LINE} *){{2,}}\r +\r", on_terminal(LONG_BUILD.format("")))


def test_verbose_false_or_a_redirected_stream_silences_a_terminal():
    assert on_terminal(LONG_BUILD.format("verbose=False")) == ""
    assert on_terminal(LONG_BUILD.format(""), stdout=subprocess.DEVNULL) == ""


def test_pipes_get_nothing():
    result = python(LONG_BUILD.format(""), check=True)
    assert result.stdout + result.stderr == ""


def test_verbose_writes_plain_lines_to_a_log(capsys):
    small().build(X, Y, verbose=True)
    out, err = capsys.readouterr()
    assert not out
    assert re.fullmatch(rf"({LINE}\n){{2,}}", err)


def test_a_host_programs_streams_stop_no_build(monkeypatch):
    lines, closed = [], io.StringIO()
    closed.close()
    for stream in (None, closed, SimpleNamespace(write=lines.append)):
        monkeypatch.setattr("sys.stdout", stream)
        monkeypatch.setattr("sys.stderr", stream)
        assert small().build(X, Y, verbose=True) == 0
    assert re.fullmatch(rf"({LINE}\n)+", "".join(lines))
