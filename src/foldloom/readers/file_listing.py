"""Expand a directory or a glob into the files of one table, on any file system."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch

# Returns the path of each entry of a directory, and whether the entry is a directory.
# It must raise if the listing fails: the globs of Python and fsspec omit such a directory.
ListDirectory = Callable[[str], Iterable[tuple[str, bool]]]
GlobPattern = tuple[str, ...]  # the components of a glob

ALL_FILES_GLOB: GlobPattern = ("**",)
_FULLY_MATCHED: GlobPattern = ()  # what remains of a pattern after a complete match


def find_matching_files(
    directory: str, pattern: Sequence[str], list_directory: ListDirectory
) -> list[str]:
    """Return the files below `directory` that match `pattern`, without hidden files and markers.

    `pattern` holds the components of a glob. `list_directory` accesses the file system.
    """
    components = tuple(pattern)
    if components[-1] == "**":
        components += ("*",)
    matches = _iterate_matching_files(directory, {components}, list_directory)
    return list(dict.fromkeys(matches))


def _iterate_matching_files(
    directory: str, patterns: set[GlobPattern], list_directory: ListDirectory
) -> Iterator[str]:
    depth = directory.rstrip("/").count("/") + 1 if directory else 0
    for path, is_directory in list_directory(directory):
        # An HTML index may link to the directory itself, or to a file several levels down.
        names = path.rstrip("/").split("/")[depth:]
        if not names:
            continue
        remainders = patterns
        for level, name in enumerate(names, 1):
            is_file = level == len(names) and not is_directory
            remainders = {
                remainder
                for pattern in remainders
                for remainder in _consume_name(pattern, name, is_file)
            }
        partial_matches = remainders - {_FULLY_MATCHED}
        if is_directory and partial_matches:
            yield from _iterate_matching_files(path, partial_matches, list_directory)
        elif not is_directory and _FULLY_MATCHED in remainders:
            yield path


def _consume_name(pattern: GlobPattern, name: str, is_file: bool) -> Iterator[GlobPattern]:
    """Yield what remains of `pattern` for each way in which its start matches `name`."""
    if not pattern:
        return
    component = pattern[0]
    if component == "**":
        yield from _consume_name(pattern[1:], name, is_file)
    if fnmatch(name, component) and not _is_hidden(name, component, is_file):
        yield pattern if component == "**" else pattern[1:]


def _is_hidden(name: str, component: str, is_file: bool) -> bool:
    """Return whether the glob `component` skips `name`, such as .git, _temporary or _SUCCESS."""
    if not name.startswith((".", "_")) or component.startswith(name[0]):
        return False
    if name.startswith("."):
        return True
    if is_file:
        return not component.strip("*")  # `*.csv` selects _a.csv explicitly
    return "=" not in name  # _day=1 is a Hive partition
