import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

import tunefork
from tunefork.augmentation.output import OutputRow
from tunefork.augmentation.review import RealRow, Review
from tunefork.data.writing import open_writer
from tunefork.report.review import write_review

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the review page was not tested: chromium is not on PATH")

REAL = [RealRow(1, "Lovely.", "good"), RealRow(2, "Tasty.", "good"), RealRow(3, "Awful.", "bad")]
ROWS = [
    OutputRow("Great soup", "good", 1, 1.0),
    OutputRow("Cold soup", "good", 2, 0.51234567),
    OutputRow("Nice staff", "good", 1, 0.7),
    OutputRow("Burnt SOUP", "bad", 3, 0.6),
    OutputRow("It was food", "not bad", 0, 0.8),
]
UNCHANGED = [
    ("Great soup", "good", "1", "1.0"),
    ("Cold soup", "good", "2", "0.5123"),
    ("Nice staff", "good", "1", "0.7"),
    ("Burnt SOUP", "bad", "3", "0.6"),
    ("It was food", "not bad", "0", "0.8"),
]
ODD_TEXTS = [
    *("</script><script>window.ran = 1</script>", "<!--<script>", "<img src=x onerror='window.ran = 1'>", "&amp;"),
    *("=1+1", "+cmd|' /C calc'!A0", "- a dash", "@SUM(A1)", " \t=spaced", "\x85=next line", "\ufeff=mark"),
    *("-1.5e3", "-１２", "-1\n", "'=guarded", "''+twice", "'tis", "'-1", "{{ 7 * 7 }}"),
    *('say "no", twice', '"', "a;b|c\td", "two\nlines", "two\r\nlines", "a\rb", "back\\slash\\", " padded "),
    *("汤很好，“真的”。", "مرحبا", "🙂\u2028"),
]


class Tab:
    """A review page in the browser."""

    def __init__(self, page, folder):
        self.page, self.folder, self.problems = page, folder, []
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("console", lambda message: self.problems.append(message.text))  # such as what the policy has blocked

    def open(self, name="review.html", **fields):
        review = Review(self.folder / name, "new.csv", ["text", "label"], ["good", "not bad", "bad"], REAL, ROWS)
        write_review(replace(review, **fields))
        self.page.goto(review.path.as_uri())

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)

    def type(self, text):
        self.page.keyboard.type(text)

    def texts(self, selector="#rows .text"):
        return self.page.locator(selector).all_text_contents()

    def selected(self):
        return self.page.text_content("#rows [aria-current=true] .text")

    def download(self, action=None):
        with self.page.expect_download() as started:
            action() if action else self.press("s")
        path = self.folder / started.value.suggested_filename
        started.value.save_as(path)
        return path


def rows_in(path):
    rows = [row for batch in tunefork.read_batches(path) for row in batch.to_pylist()]
    return [tuple(cell or "" for cell in row.values()) for row in rows]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser.new_context()


@pytest.fixture
def tab(browser, tmp_path):
    with browser.new_page() as page:
        tab = Tab(page, tmp_path)
        yield tab
        page.evaluate("window.localStorage?.clear()")
    assert not tab.problems


def test_a_pair_is_shown_with_its_first_text_and_downloaded_with_it(tab):
    rows = [OutputRow("It is cold", "good", 1, 0.5, "Ice, again"), OutputRow("It is hot", "good", 1, 0.9, "Fire")]
    tab.open(columns=["premise", "hypothesis", "label"], rows=rows)
    assert tab.texts() == ["Ice, again  ⇒  It is cold", "Fire  ⇒  It is hot"]
    assert rows_in(tab.download()) == [
        ("Ice, again", "It is cold", "good", "1", "0.5"),
        ("Fire", "It is hot", "good", "1", "0.9"),
    ]


def test_new_rows_are_shown_by_label_beside_real_ones_and_the_doubtful_first(tab):
    tab.open()
    assert tab.texts("#labels li") == ["All labels5 / 5", "good3 / 3", "not bad1 / 1", "bad1 / 1"]
    assert tab.texts() == ["Cold soup", "Nice staff", "Great soup"]
    assert tab.texts("#real .text") == ["Tasty.", "Lovely."]
    tab.press("ArrowDown")
    assert tab.texts("#real [aria-current=true]") == ["Source: row 1Lovely."]
    tab.press("ArrowRight")
    assert (tab.texts(), tab.texts("#real li")) == (["It was food"], [])
    tab.press("ArrowLeft ArrowLeft")
    assert tab.texts() == ["Cold soup", "Burnt SOUP", "Nice staff", "It was food", "Great soup"]


def test_keys_keep_drop_edit_and_relabel_rows_and_download_the_result(tab):
    tab.open()
    tab.press("l")
    tab.type("bad")  # `not bad` holds it too, and comes first
    tab.press("Enter e")
    tab.type(", kind/sulky duke")  # each shortcut is among these letters
    tab.press("Enter d ArrowRight k")
    assert tab.texts("#tally") == ["4 of 5 looked at, 1 dropped."]
    assert tab.texts("#labels small") == ["4 / 5", "1 / 2", "1 / 1", "2 / 2"]
    path = tab.download()
    assert path.name == "new_reviewed.csv"
    edited = ("Nice staff, kind/sulky duke", "good", "1", "")
    assert rows_in(path) == [("Cold soup", "bad", "2", ""), edited, *UNCHANGED[3:]]


def test_the_mouse_does_the_same(tab):
    tab.open()
    for text, button in [("Great soup", "Drop"), ("Nice staff", "Edit"), ("Cold soup", "Relabel")]:
        row = tab.page.locator("#rows li", has_text=text)
        row.hover()
        row.get_by_text(button).click()
        if button == "Edit":
            tab.page.fill("#draft", "Nice cook")
            tab.page.click("#save-edit")
    tab.page.click("option[value='not bad']")
    tab.page.click("#labels [title=bad]")
    assert tab.texts() == ["Burnt SOUP"]
    path = tab.download(tab.page.get_by_role("button", name="Download").click)
    assert rows_in(path) == [("Cold soup", "not bad", "2", ""), ("Nice cook", "good", "1", ""), *UNCHANGED[3:]]


def test_search_looks_in_all_labels_and_undo_returns_to_the_row(tab):
    tab.open()
    tab.press("/")
    tab.type("soup")
    assert tab.texts() == ["Cold soup", "Burnt SOUP", "Great soup"]
    tab.press("Enter ArrowDown d Escape")
    assert tab.texts() == ["Cold soup", "Nice staff", "Great soup"]
    tab.press("u")
    assert tab.selected() == "Burnt SOUP"
    tab.press("/ z Enter k d e l u")  # with no row to act on
    assert (tab.texts(), tab.texts("#tally")) == ([], ["0 of 5 looked at, 0 dropped."])


def test_a_reload_keeps_the_changes_their_history_and_an_edit_in_progress(tab):
    tab.open()
    tab.press("d l ArrowDown Enter e !")
    tab.page.reload()
    tab.press("? Enter")
    assert rows_in(tab.download())[:2] == [("Great soup!?", "good", "1", ""), ("Nice staff", "not bad", "1", "")]
    tab.open("other.html", rows=ROWS[:4])
    assert tab.texts("#tally") == ["0 of 4 looked at, 0 dropped."]
    tab.open()
    tab.press("u u u")
    assert rows_in(tab.download()) == UNCHANGED


def test_two_tabs_do_not_write_over_each_others_changes(tab, browser):
    tab.open()
    with browser.new_page() as page:
        other = Tab(page, tab.folder)
        other.open()
        other.press("d")
        tab.page.get_by_text("1 dropped").wait_for()
    tab.press("d")
    assert rows_in(tab.download()) == [UNCHANGED[0], *UNCHANGED[3:]]


def test_without_storage_the_page_says_so_and_asks_before_it_is_left(tab):
    tab.open()
    assert not tab.page.is_visible("#unsaved")
    tab.page.add_init_script("Object.defineProperty(window, 'localStorage', {value: null})")
    tab.page.reload()
    assert tab.page.is_visible("#unsaved")
    tab.press("d")
    with tab.page.expect_event("dialog") as asked:
        tab.page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    assert rows_in(tab.download()) == [UNCHANGED[0], *UNCHANGED[2:]]


def test_enter_saves_neither_during_composition_nor_an_empty_text(tab, browser):
    tab.open()
    tab.press("e ControlOrMeta+a Delete Enter")
    assert tab.page.is_visible("#editor")
    input_method = browser.new_cdp_session(tab.page)
    input_method.send("Input.imeSetComposition", {"text": "tang", "selectionStart": 4, "selectionEnd": 4})
    input_method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "code": "Enter"})
    assert tab.page.is_visible("#editor")
    input_method.send("Input.insertText", {"text": "汤凉了"})
    tab.press("Enter e x Escape")
    assert tab.texts() == ["汤凉了", "Nice staff", "Great soup"]
    assert not tab.page.is_visible("#editor")


def test_markup_and_formulas_stay_text_on_the_page_and_in_the_file(tab):
    columns = ['=</script>"文本", <!--', "'label<img src=x>"]
    label = "=<img src=x onerror='window.ran = 1'></script>"
    tab.open(
        out="<img src=x>.csv",
        columns=list(columns[:2]),
        labels=[label],
        real=[RealRow(number, text, label) for number, text in enumerate(ODD_TEXTS, 1)],
        rows=[OutputRow(text, label, 1, 0.5) for text in ODD_TEXTS],
    )
    assert tab.texts() == tab.texts("#real .text") == ODD_TEXTS
    tab.press("l")
    assert tab.texts("option") == [label]
    tab.press("Escape")
    tab.page.locator("#rows .text").nth(ODD_TEXTS.index("two\r\nlines")).click()
    tab.press("e Enter")  # which is no edit, though the text area has changed the line end
    assert tab.page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]

    path, names = tab.download(), [*columns, "source_row", "confidence"]
    assert rows_in(path) == [(text, label, "1", "0.5") for text in ODD_TEXTS]
    assert next(iter(tunefork.read_batches(path))).schema.names == names
    with open_writer(tab.folder / "own.csv") as writer:
        writer.write([dict(zip(names, (text, label, 1, 0.5), strict=True)) for text in ODD_TEXTS])
    assert path.read_bytes() == (tab.folder / "own.csv").read_bytes()


def test_the_page_runs_no_script_but_its_own(tab):
    tab.open()
    tab.page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    assert tab.page.evaluate("window.ran") is None
    assert "Content Security Policy" in tab.problems.pop()


def test_ten_thousand_rows_are_drawn_a_page_at_a_time(tab):
    labels = [f"label {number}" for number in range(300)]
    real = [RealRow(number, f"real {number}", labels[0]) for number in range(1, 2001)]
    rows = [OutputRow(f"row {number}", labels[number % 300], 2000, 1 - number / 10_000) for number in range(10_000)]
    tab.open(labels=labels, real=real, rows=rows)
    tab.press("ArrowLeft PageDown PageDown ArrowUp")
    assert tab.selected() == "row 9900"
    assert tab.page.locator("*").count() < 2000
    tab.press("d")
    assert [row[0] for row in rows_in(tab.download())] == [row.text for row in rows if row.text != "row 9900"]
