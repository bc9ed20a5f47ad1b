"""Image and text models of the transformers library. Code from a repository is never run."""

from typing import Any

import torch
from torch import Tensor, nn

from sparker.core.config import validate_choice
from sparker.core.errors import InputError
from sparker.data.io.decoding import decode_image
from sparker.data.items import Item, Modality
from sparker.encoders.base import Encoder, Layers
from sparker.encoders.downloads import convert_download_errors, load_or_download
from sparker.encoders.layers import average_positions
from sparker.encoders.sentence import SentencePipeline, find_modules_file
from sparker.encoders.tokenization import serialize_tokenizer, validate_tokenizer
from sparker.encoders.weights import validate_loaded_weights

MAX_TOKEN_COUNT = 512


class PretrainedEncoder(Encoder):
    """A pretrained model of the transformers library.

    Args:
        name: The model's name on the Hub, or its directory.
        pooling: ``mean`` over tokens or patches, or the ``first`` token. ``auto`` is a
            sentence-transformers model's own pooling, and ``mean`` for any other model.
        layers: The layers to test, from 1.
    """

    libraries = ("transformers", "tokenizers", "torchvision")
    supports_bfloat16 = True
    input_name: str

    def __init__(self, name: str, pooling: str = "auto", layers: Layers = None) -> None:
        super().__init__()
        self.name, self.pooling, self.selected_layers = name, pooling, layers

    @property
    def display_name(self) -> str:
        return str(self.name)

    def load_model(self, modality: Modality) -> None:
        import transformers

        validate_choice("encoder.pooling", self.pooling, ("auto", "mean", "first"))
        transformers.logging.set_verbosity_error()  # validate_loaded_weights reports instead
        transformers.logging.disable_progress_bar()
        with convert_download_errors(self.name):
            self.load_pretrained(transformers, modality)

    def load_pretrained(self, transformers: Any, modality: Modality) -> None:
        """Load the weights and the preprocessing."""
        model, loading_info = load_or_download(
            transformers.AutoModel.from_pretrained,
            self.name,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if model.main_input_name != self.input_name:
            raise InputError(f"{self.name} does not take {modality}. Choose a model that does.")
        self.load_preprocessing(transformers)
        validate_loaded_weights(self.name, model, loading_info["missing_keys"])
        self.model: nn.Module = model.get_encoder() if model.config.is_encoder_decoder else model
        self.serialized_settings += model.config.to_json_string()

    def get_network(self) -> nn.Module | None:
        if isinstance(self.model, SentencePipeline):
            return self.model.model.transformers_model
        return self.model

    def load_preprocessing(self, transformers: Any) -> None:
        """Load the model's image processor or tokenizer."""
        raise NotImplementedError


class ImageModel(PretrainedEncoder):
    """A vision transformer or a convolutional network."""

    modalities = (Modality.IMAGES,)
    input_name = "pixel_values"

    def load_preprocessing(self, transformers: Any) -> None:
        self.processor = load_or_download(
            transformers.AutoImageProcessor.from_pretrained, self.name, trust_remote_code=False
        )
        self.serialized_settings = self.processor.to_json_string()

    def prepare_item(self, item: Item) -> Tensor:
        return self.processor(decode_image(item), return_tensors="pt")["pixel_values"]

    def collate_items(self, prepared_items: list[Tensor]) -> Tensor:
        return torch.cat(prepared_items)

    def forward(self, pixels: Tensor) -> Tensor:
        hidden = self.model(pixel_values=pixels).last_hidden_state.float()
        uses_first_token = self.pooling == "first" and hidden.ndim == 3
        return hidden[:, 0] if uses_first_token else average_positions(hidden, None)


class TextModel(PretrainedEncoder):
    """A sentence-transformers model, or a plain transformer that reads up to 512 tokens."""

    modalities = (Modality.TEXT,)
    input_name = "input_ids"
    batch_size = 64

    def load_pretrained(self, transformers: Any, modality: Modality) -> None:
        if modules_file := find_modules_file(self.name):
            self.model = pipeline = SentencePipeline(self.name, modules_file, self.pooling)
            self.serialized_settings = pipeline.serialize_settings()
        else:
            super().load_pretrained(transformers, modality)

    def load_preprocessing(self, transformers: Any) -> None:
        def load_tokenizer(**options: Any) -> Any:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **options)
            validate_tokenizer(tokenizer)
            return tokenizer

        self.tokenizer = load_or_download(
            load_tokenizer, trust_remote_code=False, padding_side="right"
        )
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.serialized_settings = serialize_tokenizer(self.tokenizer)

    def collate_items(self, prepared_items: list[str]) -> dict[str, Tensor]:
        if isinstance(self.model, SentencePipeline):
            return self.model.tokenize_lines(prepared_items)
        max_length = min(MAX_TOKEN_COUNT, self.tokenizer.model_max_length)
        tokens = self.tokenizer(
            prepared_items,
            padding=True,
            truncation=True,
            max_length=max_length,
            return_tensors="pt",
        )
        return dict(tokens)

    def forward(self, tokens: dict[str, Tensor]) -> Tensor:
        if isinstance(self.model, SentencePipeline):
            return self.model(tokens)
        hidden_BTD = self.model(**tokens).last_hidden_state.float()
        if self.pooling == "first":
            return hidden_BTD[:, 0]
        return average_positions(hidden_BTD, tokens["attention_mask"])
