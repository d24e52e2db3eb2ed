"""The checks of a visit against its site's `min_count`, before the relay file is written."""

from seqgd.data.files.parsed import ParsedFile
from seqgd.errors import InputError
from seqgd.relay.disclosure import first_few, small_classes
from seqgd.relay.file import RelayFile


def check_visit(before: RelayFile, after: RelayFile, index: int, file: ParsedFile) -> None:
    """Refuse a visit whose sums would single out fewer rows than site `index` allows."""
    limit, classes = before.sites[index].min_count, after.plan.classes
    if limit == 1:
        return
    rows = file.rows(after.plan.encoding)
    if small := list(small_classes(classes.encode(rows), classes.values, rows.weights, limit)):
        raise InputError(f"The visit was refused, since {first_few(small)}.")
