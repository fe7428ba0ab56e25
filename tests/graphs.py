"""Small JGF graphs for tests."""


def jgf(*vertices, edges=()):
    """Each vertex is (key, parent's key, type, more metadata)."""
    nodes = [{"id": key, "metadata": {"type": kind, **more}} for key, _, kind, more in vertices]
    tree = [{"source": parent, "target": key} for key, parent, _, _ in vertices if parent]
    return {"graph": {"nodes": nodes, "edges": [*tree, *edges]}}


def edge(source, target, subsystem, relationship="supplies_to"):
    metadata = {"subsystem": subsystem, "relationship": relationship}
    return {"source": source, "target": target, "metadata": metadata}


def powered():
    """Three racks of two nodes with two cores. The last rack is tagged hot.

    A panel of 1 kW feeds two PDUs of 600 W: one for the even nodes, one for the odd.
    Node 5 takes 100 W at most.
    """
    racks = [(f"r{n}", "top", "rack", {"id": n, "tags": {"hot": ""} if n == 2 else {}}) for n in range(3)]
    nodes = [(f"n{n}", f"r{n // 2}", "node", {"id": n, "rank": n, "vendor": {"kept": [1]}}) for n in range(6)]
    cores = [(f"c{n}", f"n{n // 2}", "core", {"id": n % 2}) for n in range(12)]
    limits = [
        ("panel", 1, "KW"),
        ("pdu0", 300, "W"),
        ("pdu0", 300, "W"),
        ("pdu1", 600, "W"),
        ("n5", 100, "W"),
    ]
    return jgf(
        ("top", None, "cluster", {"name": "site", "uuid": "0b0e", "properties": {"room": "B2"}}),
        *racks,
        *nodes,
        *cores,
        ("panel", None, "panel", {}),
        ("pdu0", "r0", "pdu", {"id": 0}),
        ("pdu1", "r1", "pdu", {"id": 1, "state": "degraded"}),
        *((f"w{n}", None, "power", {"size": size, "unit": unit}) for n, (_, size, unit) in enumerate(limits)),
        edges=[
            *(edge("panel", f"pdu{n}", "power") for n in range(2)),
            *(edge(f"pdu{n % 2}", f"n{n}", "power") for n in range(6)),
            *(edge(f"n{n}", f"pdu{n % 2}", "power", "draws_from") for n in range(6)),
            *(edge(owner, f"w{n}", "power") for n, (owner, _, _) in enumerate(limits)),
        ],
    )
