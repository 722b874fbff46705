"""Reading a bundle with no study."""

from air_eval.formats import bundle
from air_eval.formats.arrays.zips import list_members


def read_replies(path):
    names, rows = list_members(path)
    members = dict(zip(names, rows.tolist()))
    for number, block in enumerate(bundle.read_index(path, members).blocks):
        if "replies" in (own := bundle.block_members(members, number)):
            yield from zip(block.question_ids, bundle.read_block_replies(path, own), strict=True)
