import json
from pathlib import Path

from tests.support.runs import train_here, weights
from tests.support.tiny import save_tiny


def test_the_export_says_whether_its_head_is_tied(tmp_path):
    start = save_tiny(tmp_path / "start", tie_word_embeddings=True)
    folder = train_here("lora_sft", start, tmp_path / "run", modules_to_save=["lm_head"])["checkpoint_path"]

    stored, config = weights(folder), json.loads(Path(folder, "config.json").read_text())
    table = stored["model.embed_tokens.weight"]
    are_equal = stored.get("lm_head.weight", table).equal(table)
    assert config["tie_word_embeddings"] == are_equal, "the config ties two different matrices"
