"""List the operators, with their versions, types and kernels."""

import argparse
from dataclasses import asdict

from refonnx.cli.console import FINE, print_json, print_table, say
from refonnx.ops.core.registry import qualified_name
from refonnx.runtime.catalog import Listing, catalog
from refonnx.runtime.feeds import unknown_name
from refonnx.values.documents import DocumentFormat


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these operators or domains")


def _spellings(listing: Listing) -> set[str]:
    return {listing.name, qualified_name(listing.domain, listing.name), listing.domain or "ai.onnx"}


def main(args: argparse.Namespace) -> int:
    listings = catalog()
    known = {spelling for listing in listings for spelling in _spellings(listing)}
    for name in args.names:
        if name not in known:
            raise unknown_name("operator", name, known)
    if args.names:
        listings = [listing for listing in listings if _spellings(listing) & set(args.names)]
    if args.json:
        document = {"operators": [asdict(listing) for listing in listings]}
        print_json(DocumentFormat("refonnx-ops", 1).stamp(document))
        return FINE
    rows = [
        [
            qualified_name(listing.domain, listing.name),
            " ".join(map(str, listing.versions)),
            listing.numerics,
            " ".join(listing.types),
            "; ".join(f"{label}: {' '.join(types)}" for label, types in listing.kernels.items()),
        ]
        for listing in listings
    ]
    print_table(["operator", "versions", "class", "types", "kernels"], rows)
    versions = sum(len(listing.versions) for listing in listings)
    say(f"\noperators: {len(listings)}, versions: {versions}")
    return FINE
