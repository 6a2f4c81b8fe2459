from tests.support.runs import weights
from tests.support.saved import save_mxfp4
from training_hub.models.source import SourceModel


def test_an_expanded_model_is_saved_as_a_plain_one(tmp_path):
    import torch

    model = SourceModel(str(save_mxfp4(tmp_path / "start"))).load(torch.float32)
    model.save_pretrained(tmp_path / "saved")

    name = "model.layers.0.mlp.experts.down_proj"
    assert weights(tmp_path / "saved")[name].equal(model.get_parameter(name))
