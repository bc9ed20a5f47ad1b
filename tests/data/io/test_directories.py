from sparker.data.io.directories import list_visible_files


def test_list_visible_files_symlinks_and_cycles_list_each_file_once(tmp_path):
    root = tmp_path / "reference"
    for name in ("reference/a/1.png", "storage/2.png", "inspected/3.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (root / "linked").symlink_to(tmp_path / "storage")
    (root / "linked_again").symlink_to(tmp_path / "storage")
    (root / "a" / "cycle").symlink_to(root)
    (root / "parent").symlink_to(tmp_path)
    assert list_visible_files(root) == [str(root / "a/1.png"), str(root / "linked/2.png")]
