"""Bringing the manifest of an earlier format up to the present one."""

from typing import Any

_CHAINS = ("jpgm.ArcHMM", "jpgm.CRF", "jpgm.HMM", "jpgm.MarkovChain")


def from_version_1(entry: object) -> Any:
    """Version 2 gave chains and MaxEnt a schema, and log-linear models remainders and all their labels."""
    if isinstance(entry, list):
        return list(map(from_version_1, entry))
    if not (isinstance(entry, dict) and "class" in entry):
        return entry
    name, fields = entry["class"], {field: from_version_1(value) for field, value in entry["fields"].items()}
    if name in _CHAINS:
        fields["schema"] = _schema(None)
    if name == "jpgm.CRF":
        fields["edge_schema"] = _schema(None)
    elif name == "jpgm.MaxEnt":
        # Only an origin shows that the names were columns. Words are found among a DataFrame's columns too.
        names = fields.pop("vocabulary")
        fields["schema"] = _schema(names, bags=bool(names and not fields["origin"]))
    elif name == "jpgm.Categoricals":
        fields["unseen_is_missing"] = True
    if name in ("jpgm.CRF", "jpgm.MaxEnt"):
        fields["remainders"] = None
        if functions := fields["functions"]:
            fields["state_names" if name == "jpgm.CRF" else "label_names"] = {
                "vocabulary": functions["labels"]
            }
    return {"class": name, "fields": fields}


def _schema(names: object, bags: bool = False) -> dict[str, Any]:
    return {"class": "jpgm.Schema", "fields": {"names": names, "bags": bags, "tokeniser": None}}
