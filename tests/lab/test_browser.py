"""Both labs, used as a person uses them, in Chromium. `tab` fails a test on any console error."""

import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 780}, "has_touch": True, "is_mobile": True}


def maze(tab, query="", **options):
    page = tab(query if query.startswith("http") else f"/{query}", **options)
    expect(figure(page, "real")).to_have_text("0")
    return page


def cart(tab, path="/cart/", **options):
    page = tab(path, **options)
    expect(page.locator("#verdict")).to_be_visible()
    return page


def figure(page, name, side="a"):
    return page.locator(f"#side-{side} [data-figure={name}]")


def centre(page, row, column):
    world = page.locator("#side-a .world")
    world.scroll_into_view_if_needed()
    box = world.bounding_box()
    size = box["width"] / 9
    return box["x"] + (column + 0.5) * size, box["y"] + (row + 0.5) * size


def expect_belief(page, row, cells):
    rows = re.compile(rf": (\S+ ){{{row}}}{cells}")
    expect(page.locator("#side-a .belief")).to_have_attribute("aria-label", rows)


def play_until_goals(page, pattern):
    page.click("#play")
    expect(figure(page, "goals")).to_have_text(re.compile(pattern))
    page.click("#play")


def exported(page):
    with page.expect_download(timeout=90_000) as download:
        page.click("#export")
    return download.value.path()


def test_the_imagined_world_lags_behind_a_new_wall_and_catches_up(tab):
    page = maze(tab, "?speed=5000")
    play_until_goals(page, r"\d{3}")
    expect(figure(page, "model")).to_contain_text("knows")
    page.mouse.click(*centre(page, 3, 7))
    expect(figure(page, "model")).to_contain_text("wrong about")
    expect_belief(page, 3, r"\S{7}\.")
    expect(page.locator("#export-note")).to_contain_text("will not reproduce")
    page.click("#play")
    expect_belief(page, 3, r"\S{7}#")


def test_a_maze_export_replays_to_the_same_files(tab, replay):
    page = maze(tab, "?speed=2000&b.agent=dyna-q-plus")
    page.mouse.click(*centre(page, 5, 5))
    play_until_goals(page, r"\d{2}")
    export, again = replay(exported(page))
    assert export == again
    assert {"agent.safetensors", "details.json", "report.html"} <= set(export)
    budget = json.loads(export["result.json"])["agents"]["B dyna-q-plus"]["budget"]
    expect(figure(page, "imagined", "b")).to_have_text(f"{budget['imagined']:,}")


def test_a_story_is_one_click_and_a_step_shows_its_sums(tab):
    page = maze(tab)
    page.get_by_role("button", name="Blocking").click()
    expect(page.get_by_role("heading", name="When the path closes")).to_be_visible()
    page.get_by_label("Speed").press("End")
    expect(figure(page, "real")).to_have_text("3,000")
    expect(page.locator("#play")).to_have_text("Play")
    page.keyboard.press("s")
    rows = page.locator("#side-a .working tbody tr")
    expect(rows).to_have_count(1 + 10)
    for row in rows.all():
        cells = " ".join(row.locator("td").all_inner_texts()[1:])
        old, alpha, reward, bonus, gamma, best, _, new = map(float, re.findall(r"[\d.]+", cells))
        assert new == pytest.approx(old + alpha * (reward + bonus + gamma * best - old), abs=3e-4)


def test_a_maze_link_restores_what_mouse_and_keyboard_set_up(tab):
    page = maze(tab)
    page.locator("#side-b .agent").select_option("dyna-q-plus")
    expect(page.locator("#name-b")).to_contain_text("Dyna-Q+")
    page.locator("#side-b").get_by_label("Curiosity κ").press("ArrowRight")
    page.get_by_label("Slippery floor").fill("0.2")
    page.mouse.move(*centre(page, 0, 1))
    page.mouse.down()
    page.mouse.move(*centre(page, 0, 4))
    page.mouse.up()
    page.mouse.move(0, 0)
    page.get_by_label("Goal", exact=True).check()
    for key in ("ArrowDown", "ArrowDown", "Enter"):  # from the start, at (2, 0)
        page.locator("#side-a .world").press(key)
    expect(page.locator("#inspector")).to_contain_text("(4, 0) goal")
    expect(page).to_have_url(re.compile(r"layout=\.xxxx\.\.x\.-.*-G\.\.\.\.x"))

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").click()
    expect(page.locator("#copy-link")).to_have_text("Copied")
    copy = maze(tab, page.evaluate("navigator.clipboard.readText()"))
    expect(copy.locator("#side-b .agent")).to_have_value("dyna-q-plus")
    expect(copy.locator("#side-b .own")).to_contain_text("0.003")
    expect(copy.get_by_label("Slippery floor")).to_have_value("0.2")
    copy.mouse.move(*centre(copy, 0, 3))
    expect(copy.locator("#inspector")).to_contain_text("(0, 3) wall")


def test_every_agent_shows_only_its_own_sliders_and_steps(tab):
    page = maze(tab)
    select, own = page.locator("#side-a .agent"), page.locator("#side-a .own")
    for option in select.locator("option").all():
        agent = option.get_attribute("value")
        select.select_option(agent)
        expect(page.locator("#name-a")).to_have_text(f"A · {option.text_content()}")
        expect(own.get_by_label("Curiosity κ")).to_be_visible(visible=agent == "dyna-q-plus")
        page.click("#step")
        expect(page.locator("#side-a .working")).to_contain_text("Act. (2, 0)")
        expect(figure(page, "real")).to_have_text("1")


def test_the_cart_shows_the_reference_numbers(tab):
    page = cart(tab, reduced_motion="no-preference")
    expect(page.locator("#time")).to_contain_text(re.compile(r"1\.\d s"))  # the carts are running
    page.get_by_role("button", name="Pause").click()
    page.get_by_text("Technical reference").click()
    imagined = page.locator("#policies tbody tr").nth(1).locator("td")
    expect(imagined).to_contain_text(["−0.899791", "0.030858", "0.715203", "0.715203"])
    expect(page.locator("#budget b")).to_have_text(
        ["96 real", "3,200 imagined", "3,200 real", "120 real"]
    )
    expect(page.locator("#verdict")).to_have_text("better")

    page.get_by_role("button", name="It misleads").click()
    expect(imagined).to_contain_text(["1.591177", "0.018472", "0.244326", "9.881860"])
    expect(page.locator(".outcome dd")).to_have_text(["0.244", "9.882", "2.081"])
    expect(page.locator("#verdict")).to_have_text("worse")
    expect(page.locator("#warnings li")).to_have_count(3)


def test_a_pinned_cart_result_is_compared_linked_and_exported(tab, replay):
    page = cart(tab)
    page.get_by_label("Quadratic drag").fill("0.6")
    expect(page.locator("#export")).to_be_disabled()  # the result shown is not of these settings
    page.click("#run")
    page.click("#pin")
    page.get_by_label("Horizon").fill("15")
    page.get_by_label("Horizon").press("Enter")
    expect(page).to_have_url(re.compile("horizon=15.*pin"))
    for each in (page, cart(tab, page.url)):
        rows = each.locator("#comparison tbody tr")
        expect(rows.nth(0).locator("td")).to_contain_text(["horizon 5", "0.655", "0.644", "3,200"])
        expect(rows.nth(1).locator("td")).to_contain_text(["horizon 15", "0.597", "0.591", "9,600"])
    export, again = replay(exported(page))
    assert export == again
    measured = json.loads(export["result.json"])["policies"]["imagined"]["measured_cost"]
    assert measured == pytest.approx(0.591252, abs=1e-6)


def test_a_bad_link_is_explained_as_text(tab):
    page = cart(tab, "/cart/?updates=41", tolerated="status of 400")
    expect(page.locator("#notice")).to_contain_text("updates cannot be '41'")
    page = maze(tab, "?a.agent=<i>mine</i>", tolerated="status of 400")
    expect(page.locator("#notice")).to_contain_text("Unknown agent '<i>mine</i>'")


def test_both_labs_work_on_a_dark_phone(tab):
    pages = [opened(tab, color_scheme="dark", **PHONE) for opened in (maze, cart)]
    pages[0].touchscreen.tap(*centre(pages[0], 0, 0))
    expect(pages[0]).to_have_url(re.compile("layout=x"))
    pages[0].tap("#step")
    expect(pages[0].locator("#side-a .working")).to_be_visible()
    pages[1].tap("#pin")
    pages[1].tap("summary")
    pages[1].tap("#theme")
    expect(pages[0].locator("html")).to_have_css("color-scheme", "light dark")
    expect(pages[1].locator("html")).to_have_css("color-scheme", "light")
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_lost_connection_is_explained_and_the_set_up_survives(tab, start_lab):
    with start_lab() as address:
        page = maze(tab, "?seed=7", server=address, tolerated="Failed to load resource")
    page.click("#play")
    expect(page.locator("#notice")).to_contain_text("lost its connection")
    expect(page.locator("#play")).to_have_text("Play")
    with start_lab(urlsplit(address).port):
        page.get_by_role("button", name="Reconnect").click()
        page.get_by_role("button", name="Start again").click()
        page.click("#step")
        expect(figure(page, "real")).to_have_text("1")
        expect(page.locator("#seed")).to_have_value("7")
