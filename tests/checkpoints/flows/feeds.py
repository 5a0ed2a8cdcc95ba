"""The state of live sources and publishers, which no flow on a virtual clock can show. `feed_scenes.py` has theirs."""

SHOWN_LIVE = {
    "reader": "live waiting",
    "read file": "followed",
    "followed file": "inode offset mark lacks_header",
    "read kafka": "beginning offsets",
    "publisher": "in_doubt confirmed",
    "live input": "first_file unreadable format origins parsed",
    "rows read ahead": "rows rejected",
    "parsed rows": "rows rejections notes origin",
    "rejection": "place line reason text",
    "origin": "gathered has_ended is_cut reading",
    "decoding": "encoding line_end has_begun ends_in_return undecoded mode",
    "unfinished record": "text line is_too_long is_after_array",
    "dialect": "skip_lines notes delimiter header width places unused sparse_values document refusal number_marks",
    "json document": "offset key",
    "text format": (
        "format columns dialect findings log_preset footer pads keeps_empty trusts_quotes baskets_have_header"
    ),
    "findings": "remarks guesses",
    "text column": "name type zone missing numerals drops_zeros dates json_keys json_type",
    "number spelling": "decimal thousands units is_accounting",
    "date spelling": "patterns order epoch is_iso latest",
}

FLOWS = {}

IDLE = {f"{tag}: {field}": "shown in test_live.py" for tag, fields in SHOWN_LIVE.items() for field in fields.split()}
IDLE |= {
    "reader: misfits_ahead": "only a live source has any; shown in test_inputs.py",
    "parsed rows: misfits": "only a live source has any; shown in test_inputs.py",
    "json document: in_array": "it is asked only at a clean end, which no text that a resume has taken up can have",
    "unfinished record: bytes_to_skip": "a document's rows would have to start beyond the first 2 MiB that are read",
}

_SHOWN_ELSEWHERE = {
    "test_feed_log.py": {"live input": "logged_to early", "delivery": "origins stamps", "rows read ahead": "stamps"},
    "test_feed_fields.py": {"distinct rows": "rows dropped"},
    "test_kafka.py": {"read kafka": "checksums missed key"},
    "test_mqtt_cases.py": {"redeliveries": "by_serial by_topic retained"},
    "test_clock.py": {
        "live input": "heartbeat",
        "holding": "frontier reached learnt rows marked",
        "silence": "heard length",
        "leaps": "recent floor",
        "timeline": "wild",
    },
}
IDLE |= {
    f"{tag}: {field}": f"only a live stream needs it; see {file}"
    for file, tags in _SHOWN_ELSEWHERE.items()
    for tag, fields in tags.items()
    for field in fields.split()
}
IDLE |= dict.fromkeys(
    (
        "live input: redeliveries",
        "live input: distinct",
        "distinct rows: keys",
        "delivery: parsed",
        "aggregate: stragglers",
        "stragglers: holding",
        "stragglers: positions",
    ),
    "it holds parts that only a live stream has",
)
