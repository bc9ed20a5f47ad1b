"""Lines of another book among the verses of the Divina Commedia, from Project Gutenberg."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparker.core.config import validate_choice
from sparker.core.errors import InputError
from sparker.data.applications.base import Application
from sparker.data.io.files import read_text
from sparker.data.items import InMemoryReader, Item, ItemReader, Modality


class Book(NamedTuple):
    """A text of Project Gutenberg."""

    ebook_number: int
    opening_words: str
    """They locate the first line of the body, whose line number varies between revisions."""
    is_prose: bool = False


class Line(NamedTuple):
    """A line of text, and its 1-based line number in the file."""

    number: int
    text: str


COMMEDIA = Book(1012, "nel mezzo del cammin")
SIGNAL_BOOKS = {
    "pinocchio": Book(52484, "c'era una volta", is_prose=True),
    "ariosto": Book(3747, "le donne, i cavallier"),
    "longfellow": Book(1001, "midway upon the journey"),
}
END_PATTERN = re.compile(
    r"\*\*\* ?END OF|End of (the )?Project Gutenberg|- - - -|TAVOLA DEI|FINE\.|INDICE"
)
HEADING_PATTERN = re.compile(r"[^a-zà-ü]*|(Inferno|Purgatorio|Paradiso)?\W*(Canto [IVXL]+)?\W*")
CAPTION_PATTERN = re.compile(r"\[Illustra[^]]*]")
VERSE_LENGTHS = range(24, 41)
"""Prose is rewrapped to these numbers of characters, so that line length is not a signal."""


def normalise_typography(text: str) -> str:
    """Remove differences between editions: case, quotation marks, dashes and accent styles.

    >>> normalise_typography("«Tant’ è  amara,» — perché _orïente_....")
    "tant'è amara, perchè oriente."
    """
    text = unicodedata.normalize("NFKD", text.lower())
    text = text.replace("\u0308", "")  # diaeresis
    text = text.replace("\u0301", "\u0300")  # acute accent to grave
    text = text.replace("’", "'")
    text = re.sub(r"[^\w\u0300-\u036f',.;:!?]|_", " ", text)
    text = re.sub(r"\s+", " ", text)
    text = re.sub(r"(?<=\w') | (?=[,.;:!?])", "", text)  # after an elision, before punctuation
    text = re.sub(r"\.+", ".", text)
    return unicodedata.normalize("NFC", text.strip())


class Dante(Application):
    """`anomaly` is a key of `SIGNAL_BOOKS`."""

    kind = Modality.TEXT

    def populations(self) -> tuple[ItemReader, ItemReader]:
        validate_choice("data.anomaly", self.anomaly, SIGNAL_BOOKS)
        return self._read_book(COMMEDIA), self._read_book(SIGNAL_BOOKS[self.anomaly])

    def _read_book(self, book: Book) -> ItemReader:
        path = self._find_book(book)
        body = _read_body(path, book.opening_words)
        lines = _wrap_paragraphs(body) if book.is_prose else body
        items = [
            Item(text, {"file": str(path), "line": number, "text": text})
            for number, text in lines
            if text
        ]
        return InMemoryReader(items)

    def _find_book(self, book: Book) -> Path:
        for path in sorted(self.root.glob("*.txt")):
            if re.fullmatch(rf"(pg)?{book.ebook_number}(\D.*)?", path.stem):
                return path
        raise self.create_missing_data_error(
            f"{book.ebook_number}.txt",
            f"Download the plain text of https://www.gutenberg.org/ebooks/{book.ebook_number} "
            "and put it there",
        )


def _read_body(path: Path, opening_words: str) -> list[Line]:
    """Return the normalised lines of the book's body. Headings and captions become blank."""
    content = read_text(path, str(path))
    content = CAPTION_PATTERN.sub(lambda caption: "\n" * caption[0].count("\n"), content)
    body: list[Line] = []
    for number, raw_text in enumerate(map(str.strip, content.split("\n")), start=1):
        text = normalise_typography(raw_text)
        if not body and opening_words not in text:
            continue
        if END_PATTERN.match(raw_text):
            break
        body.append(Line(number, "" if HEADING_PATTERN.fullmatch(raw_text) else text))
    if not body:
        raise InputError(f"{path} does not contain {opening_words!r}. Download it again.")
    return body


def _wrap_paragraphs(lines: list[Line]) -> Iterator[Line]:
    """Rewrap each paragraph to `VERSE_LENGTHS`. A new line has the number of its first word."""
    for _, group in itertools.groupby(lines, key=lambda line: bool(line.text)):
        paragraph = list(group)
        line_number_by_word = [line.number for line in paragraph for _ in line.text.split()]
        word_index = 0
        for text in textwrap.wrap(" ".join(line.text for line in paragraph), VERSE_LENGTHS[-1]):
            if len(text) in VERSE_LENGTHS:
                yield Line(line_number_by_word[min(word_index, len(line_number_by_word) - 1)], text)
            word_index += len(text.split())
