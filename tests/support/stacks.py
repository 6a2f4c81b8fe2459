"""For tests whose expectations are those of one stack."""

from importlib.metadata import version

import pytest
from packaging.version import Version

IS_NEWEST = Version(version("trl")) >= Version("1.20") and Version(version("transformers")) >= Version("5.27")
newest_only = pytest.mark.skipif(not IS_NEWEST, reason="it uses old spellings that this stack may still take")
