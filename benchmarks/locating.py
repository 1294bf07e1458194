"""Whether a report blames the place where a bug was planted."""

from benchmarks.precisions import graphs_in


def blamed(report):
    """The first output of each node that the report names."""
    if region := report.to_dict().get("region"):
        return {node["outputs"][0] for node in region["nodes"]}
    return {report.culprit.output[0]} if report.culprit else set()


def is_located(report, sites):
    """The blame covers a site's faulty node, or the node whose body holds it.

    A region may hold three nodes for each of the pattern's, for the QDQ pairs, and eight more.
    """
    names, holders = blamed(report), {}
    for node in report.model.graph.node:
        for body in (a.g for a in node.attribute if a.HasField("g")):
            inner = (each for graph in graphs_in(body) for each in graph.node)
            holders |= {each.output[0]: node.output[0] for each in inner}
    return any(
        names & {site.faulty.output[0], holders.get(site.faulty.output[0])}
        and len(names) <= 3 * len(site.chain) + 8
        for site in sites
    )
