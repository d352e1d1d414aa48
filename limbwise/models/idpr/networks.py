"""The choice between the two part networks. Both give the same `ScoreMaps`."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from limbwise.models.idpr.dense_network import DenseNetwork, DenseNetworkConfig
from limbwise.models.idpr.patch_network import PatchNetwork, PatchNetworkConfig
from limbwise.models.tree.relations import Relations

PartNetwork = DenseNetwork | PatchNetwork


def _get_network_kind(config: Any) -> str:
    return config.get("kind", "dense") if isinstance(config, dict) else getattr(config, "kind", "")


NetworkConfig = Annotated[
    Annotated[DenseNetworkConfig, Tag("dense")] | Annotated[PatchNetworkConfig, Tag("patch")],
    Discriminator(
        _get_network_kind,
        custom_error_type="kind",
        custom_error_message="kind must be dense or patch",
    ),
]


def build_network(config: NetworkConfig, relations: Relations, for_training: bool) -> PartNetwork:
    """Only a network that is built `for_training` downloads pretrained weights."""
    if isinstance(config, PatchNetworkConfig):
        return PatchNetwork(config, relations)
    return DenseNetwork(config, relations, pretrained=for_training and config.pretrained)
