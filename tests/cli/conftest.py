"""The command line as it is typed."""

import shlex

import pytest


@pytest.fixture
def symgrad(command):
    return lambda line: command(*shlex.split(line))
