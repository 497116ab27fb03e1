from surgzoo import check_data


def test_vocalfolds_matches_the_statistics_of_the_real_dataset(shared):
    report = check_data(shared / "data" / "vocalfolds")
    assert report["frames"] == 256
    assert report["videos"] == 6
    assert report["patients"] == 2
    assert report["split"] == "by patient"
    assert [entry["frames"] for entry in report["classes"]] == [252, 256, 210, 249, 30, 135, 153]
    pathology = report["classes"][4]
    assert pathology["name"] == "pathology"
    assert pathology["frames_by_split"] == {"train": 30, "val": 0}  # only one patient has it
