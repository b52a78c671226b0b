"""The package imports its names late, so editors depend on its declarations."""

import ast
from pathlib import Path

import gpucube


def test_each_public_name_is_declared_where_it_lives():
    home = Path(gpucube.__file__)
    imports = [n for n in ast.walk(ast.parse(home.read_text())) if isinstance(n, ast.ImportFrom)]
    declared = {alias.name: node.module for node in imports for alias in node.names}
    for name in gpucube.__all__:
        assert getattr(__import__(declared[name], fromlist=[name]), name) is getattr(gpucube, name)
    assert home.with_name("py.typed").exists()
