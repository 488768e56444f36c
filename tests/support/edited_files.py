"""Editing of result files with h5py."""

import h5py

from support.fuzzing.mutations import delete_checksums

DELETE = object()


def edit_file(path, edits):
    """Delete the checksums of a file, apply `edits`, and return `path`.

    `edits` maps a dataset's name, or "params/NAME", to a new value, to a function of the old
    value, or to DELETE.
    """
    delete_checksums(path)
    with h5py.File(path, "r+") as file:
        for name, edit in edits.items():
            container = file["params"].attrs if name.startswith("params/") else file
            value = edit(file[name][()]) if callable(edit) else edit
            name = name.removeprefix("params/")
            if name in container:
                del container[name]
            if value is not DELETE:
                container[name] = value
    return path


def replace_element(index, value):
    """Return an edit that sets one element of the flattened dataset."""

    def edit_array(array):
        array.flat[index] = value
        return array

    return edit_array
