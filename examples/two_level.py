"""A two-level GEMM + reduce-scatter for any shape and cluster: swept, and then used in Llama-70B's prefill."""

import fusesim


@fusesim.schedule("gemm-rs", sms=[16, 8, 32])
def two_level(schedule: fusesim.Schedule, sms: int) -> None:
    """Sums each block within the node first, so that only one sum of it from each node crosses the network."""
    ranks, local, nodes = schedule.ranks, schedule.ranks_per_node, schedule.nodes
    m, n = schedule.size("m"), schedule.size("n")
    if ranks % local or m % ranks or local == 1:
        raise fusesim.Declined("it needs full nodes of several ranks, and equal blocks")
    partial = schedule.scratch("partial", m, n).split(nodes)  # this rank's products, for each node's owners
    sums = schedule.scratch("sums", m // local, n).split(nodes)  # this node's sums, for the rank's twin in each node
    inbox = schedule.scratch("inbox", m // local, n).split(nodes)  # each node's sum for this rank

    for me in range(ranks):
        home, twins = me // local, schedule.twins_of(me)
        mine = schedule.buffers(me)
        rows = mine["input"].split(nodes)
        main, inside, across = (schedule.stream(me, number) for number in range(3))

        # A GEMM, a sum within the node and a transfer overlap. The rank's own node comes last, and needs no transfer.
        for step in range(1, nodes + 1):
            node = (home + step) % nodes
            main.gemm(rows[node], mine["weight"], partial[node], label=f"multiply for node {node}")
            inside.follow(main)
            target = sums[node] if nodes > 1 else mine["out"]
            inside.reduce_scatter(partial[node], target, group=schedule.node_of(me), sms=sms)
            if node != home:
                across.follow(inside)
                across.put(sums[node], twins[node], inbox[home], notify="arrived", label=f"send to node {node}")

        if nodes > 1:
            inside.wait("arrived", nodes - 1)
            inside.sum([sums[node] if node == home else inbox[node] for node in range(nodes)], mine["out"])


if __name__ == "__main__":
    shapes = {"m": [2048, 4096, 8192, 16384, 32768], "n": 8192, "k": [8192, 28672]}
    rows = fusesim.sweep(two_level, ranks=[8, 16, 32, 64], schedule=two_level, **shapes).table()
    for ranks in (8, 16, 32, 64):
        speedups = [row["speedup"] for row in rows if row["ranks"] == ranks]
        print(f"{ranks} ranks: {min(speedups):.2f}x to {max(speedups):.2f}x over {len(speedups)} shapes")

    prefill = {"config": "llama-3.1-70b", "tp": 16, "sequence_parallel": True, "batch": 4, "seq": 4096}
    places = {"attention-out": two_level, "mlp-down": two_level}
    mine = fusesim.predict("model", **prefill, own=two_level, fusions=places)
    shipped = fusesim.predict("model", **prefill)
    print(f"Llama-70B's prefill: {mine.speedup:.2f}x with it, {shipped.speedup:.2f}x with the shipped schedules")
