"""However the course's JupyterLab is stopped, the file has what the learner typed."""

import signal

import nbformat
import pytest

from pkm_explore.course.materials import KERNEL

pytestmark = pytest.mark.browser
ANSWER = "print(6 * 7)"
# With no timed save to come to the rescue, a test passes only if stopping writes the file.
NEVER_IN_TIME = {"document_save_delay": 3600}


def open_work(lab, name):
    lab.page.evaluate("path => void jupyterapp.commands.execute('docmanager:open', {path})", name)
    lab.wait_for(name)
    lab.page.locator(".jp-Notebook:visible .cm-content").click()


def write_work(path):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata={"kernelspec": KERNEL}), path)
    return path


def first_cell(path):
    return nbformat.read(path, as_version=4).cells[0]


def run_then_ctrl_c_and_close_the_tab(lab):
    lab.page.keyboard.press("Control+Enter")
    lab.page.locator(".jp-OutputArea-output", has_text="42").wait_for()
    lab.server.send_signal(signal.SIGINT)
    lab.page.close()


def ctrl_c_twice(lab):
    lab.server.send_signal(signal.SIGINT)
    lab.server.send_signal(signal.SIGINT)


def shut_down_from_the_menu(lab):
    lab.page.get_by_role("menuitem", name="File", exact=True).click()
    lab.page.get_by_role("menuitem", name="Shut Down", exact=True).click()
    lab.page.get_by_role("button", name="Shut Down", exact=True).click()


def close_the_tab_and_the_terminal(lab):
    lab.page.close()
    lab.server.send_signal(signal.SIGHUP)


@pytest.mark.parametrize(
    "stop", [run_then_ctrl_c_and_close_the_tab, ctrl_c_twice, shut_down_from_the_menu, close_the_tab_and_the_terminal]
)
def test_stopping_loses_nothing(jupyter_lab, tmp_path, stop):
    work = write_work(tmp_path / "work.ipynb")
    with jupyter_lab(tmp_path, YDocExtension=NEVER_IN_TIME) as lab:
        open_work(lab, work.name)
        lab.page.keyboard.type(ANSWER)
        assert first_cell(work).source == ""
        stop(lab)
        assert lab.server.wait(120) == 0
    assert first_cell(work).source == ANSWER
    assert "Traceback" not in lab.log.read_text()
    if stop is run_then_ctrl_c_and_close_the_tab:
        assert [output.text for output in first_cell(work).outputs] == ["42\n"]
    left = {path.name for folder in (tmp_path, lab.log.parent) for path in folder.glob(".*")}
    assert left <= {".ipynb_checkpoints"}


def test_a_file_that_was_changed_or_deleted_meanwhile_stays_so_and_the_others_are_saved(jupyter_lab, tmp_path):
    deleted, changed, kept = (write_work(tmp_path / f"{name}.ipynb") for name in ("deleted", "changed", "kept"))
    with jupyter_lab(tmp_path, YDocExtension=NEVER_IN_TIME | {"file_poll_interval": 0}) as lab:
        for work in (deleted, changed, kept):
            open_work(lab, work.name)
        lab.page.keyboard.type(ANSWER)
        deleted.unlink()
        changed.write_text("from another editor")
    assert not deleted.exists() and changed.read_text() == "from another editor"
    assert first_cell(kept).source == ANSWER
