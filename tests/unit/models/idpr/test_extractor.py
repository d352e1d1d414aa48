from limbwise.models.idpr.extractor import PyramidConfig


def test_the_pyramid_spans_the_sizes_that_a_person_could_have():
    pyramid = PyramidConfig(levels_per_octave=1, max_pixels=640)
    assert pyramid.compute_scales(500, base_scale=1, person_pixels=100) == [1, 0.5, 0.25]
    assert pyramid.compute_scales(20, base_scale=1, person_pixels=100) == [1]
    assert pyramid.compute_scales(6400, base_scale=1, person_pixels=200) == [0.1, 0.05]
