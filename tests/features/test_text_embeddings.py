import numpy as np
import pytest
from tiny_backbones import SEQUENCE_LENGTH, WIDTH, write_siglip, write_vit

from ssl_cotrain.errors import UserError
from ssl_cotrain.features import text_embeddings
from ssl_cotrain.features.encoder import load_encoder
from ssl_cotrain.features.pretrained_weights import load_backbone


@pytest.fixture
def backbone(tmp_path):
    return load_backbone(str(write_siglip(tmp_path)), 8)


def test_text_tower_matches_pytorch(backbone):
    texts = ["cat", "a cat", "dog", "a dog", "of", "hot dog"]
    expected = [0.0862, -3.1079, -0.726, -3.1646]  # From `transformers` 5.27.
    actual = text_embeddings.embed_texts(backbone, texts)[-1, :4]
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_long_text_is_truncated_before_the_end_token(backbone, tmp_path):
    token_ids = text_embeddings.tokenize_texts(tmp_path, ["cat " * 50], SEQUENCE_LENGTH)
    assert token_ids.tolist() == [[8] * (SEQUENCE_LENGTH - 1) + [1]]


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [("Hot_Dog", None, "hot dog"), ("{0}", "A cat.", "{0}, a cat"), ("caf\udce9", "", "caf?")],
)
def test_prompts_hold_the_name_and_description(name, description, expected):
    prompts = text_embeddings.format_prompts(name, description)
    assert prompts == [f"this is a photo of {expected}.", expected]


def test_cached_names_need_no_text_tower(backbone, monkeypatch):
    expected = text_embeddings.embed_class_names(backbone, ["cat", "dog"], {})
    monkeypatch.setattr(text_embeddings, "_load_text_encoder", None)
    actual = text_embeddings.embed_class_names(backbone, ["dog", "cat"], {})
    np.testing.assert_array_equal(actual, expected[::-1])


def test_encoder_embeds_names_for_each_backbone_with_a_text_tower(tmp_path):
    names = [str(write_siglip(tmp_path / "siglip")), str(write_vit(tmp_path / "dinov2"))]
    encoder = load_encoder((8, 8, 3), backbone_names=names, image_size=8)
    siglip, dinov2 = encoder.embed_class_names(["cat", "dog", 7], {"dog": "hot"})
    assert encoder.view_columns == ((0, WIDTH), (WIDTH, 3 * WIDTH))
    assert (siglip.shape, dinov2) == ((3, WIDTH), None)
    plain, _ = encoder.embed_class_names(["cat", "dog", 7])
    assert (siglip == plain).all(axis=1).tolist() == [True, False, True]


def test_missing_tokenizer_is_rejected(backbone, tmp_path):
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(UserError, match="use_class_names"):
        text_embeddings.embed_texts(backbone, ["cat"])
