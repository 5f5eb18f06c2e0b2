"""The layout of each versioned record that the framework stores, whichever backend and encoding holds it.

Most are arrays, so a field that moves would silently take another's value. stored_layouts.json has each as it was
stored, with what its fields meant. Never change a sample: when a record gains a field, add another.
"""

import importlib
import json
import pkgutil
from pathlib import Path

import msgspec
import pytest

import fanline

SAMPLES = json.loads(Path(__file__).with_name("stored_layouts.json").read_text())
NOT_HERE = (
    "fanline.push",  # These two have samples of their own.
    "fanline.items",
    "fanline._runtime.consumer.journal",  # It lasts no longer than its process.
    "fanline.contrib",  # It cannot be imported outside a Django project, and its tests have a sample.
)


def versioned_records():
    root = Path(fanline.__file__).parent
    for path in sorted(root.rglob("*.py")):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        if not name.startswith(NOT_HERE) and "tag=" in path.read_text():
            for kind in vars(importlib.import_module(name)).values():
                is_own = isinstance(kind, type) and kind.__module__ == name
                if is_own and issubclass(kind, msgspec.Struct) and type(kind.__struct_config__.tag) is int:
                    yield f"{name}:{kind.__name__}", kind


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["record"])
def test_a_stored_record_means_what_it_did(sample):
    record = msgspec.convert(sample["stored"], pkgutil.resolve_name(sample["record"]), str_keys=True)
    fields = {name: getattr(record, name) for name in sample["fields"]}
    assert json.loads(msgspec.json.encode(fields)) == sample["fields"]


def test_each_record_has_a_sample_with_all_of_its_fields():
    sampled = {(sample["record"], *sample["fields"]) for sample in SAMPLES}
    wanted = {(name, *kind.__struct_fields__) for name, kind in versioned_records()}
    assert len(wanted) > 20 and wanted - sampled == set()
