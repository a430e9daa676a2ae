"""Every name that the manual of release 0.4.0 showed keeps working."""

import inspect
import pkgutil

import pytest

_PROJECT_MEMBERS = """init open_folder add query label view batch export pending import_labels
    revert_import list_imports remove_samples teach status predict model save_labels records history
    get_notes configure update_estimates estimate_accuracy refresh"""
_EXPERIMENT_NAMES = "run recognize load_dataset find_preset"

RELEASED_NAMES = {
    "pc_osal": f"""{_EXPERIMENT_NAMES} InputError estimate_classes write_report report adapt
        read_cloud Preset Training shape_backbone Dataset""",
    "pc_osal:ActiveLearner": """query teach predict estimate_accuracy classifier state_dict
        load_state_dict""",
    "pc_osal:Backbone": """network augment prepare extract extractor_name fixed preprocessor
        training energy device""",
    "pc_osal:PointNet": "take_penalty logits_and_features",
    "pc_osal:Project": _PROJECT_MEMBERS,
    "pc_osal:ShapeModel": "load save predict predict_adapted critical_points up_axis",
    "pc_osal:Split": "samples labels",
    "pc_osal:Strategy": "fit select",
    "pc_osal.active.experiment": "run_experiment",
    "pc_osal.active.fits:Fit": "logits head_outputs",
    "pc_osal.active.strategies.base": "top_scoring train_detector",
    "pc_osal.active.strategies.registry": "STRATEGIES",
    "pc_osal.active.workspace:Workspace": "known_rows unknown_rows inputs answered_queries run",
    "pc_osal.clouds.backbones": "NETWORKS EXTRACTORS",
    "pc_osal.clouds.demo": "demo_clouds",
    "pc_osal.clouds.geometry": "normalize",
    "pc_osal.clouds.ingest": "find_shape_files read_clouds",
    "pc_osal.clouds.preprocessing": "preprocess_clouds",
    "pc_osal.clouds.presets": "PRESETS Network",
    "pc_osal.clouds.reading": "READERS",
    "pc_osal.clouds.up_axis": "guess_up_axis",
    "pc_osal.data": "QueriedBatch QueriedSample",
    "pc_osal.data:Prediction": "labels confidence unknown_score closest_classes probabilities",
    "pc_osal.datasets.preprocessing": "Preprocessor",
    "pc_osal.datasets.stored": "StoredDataset",
    "pc_osal.evaluation.run_directory:RunFolder": "batch",
    "pc_osal.labeling.demo_folder": "write_demo_shapes",
    "pc_osal.labeling.embeddings": "Embeddings",
    "pc_osal.labeling.export": "export_batch",
    "pc_osal.labeling.export_job": "Medium",
    "pc_osal.labeling.project": "open_folder",
    "pc_osal.models": "kernel",
    "pc_osal.models.descriptor": "describe",
    "pc_osal.models.features:FeatureExtractor": "extract key",
    "pc_osal.replay": "replayable",
    "pc_osal.settings": "RunSettings",
    "pc_osal.storage.lazy_rows": "LazyRows",
    "pc_osal.viewing.grid": "show_grid",
    "pc_osal.viewing.label_window": "label_in_window",
    "pc_osal.viewing.sheet": "save_sheet",
    "image_osal": f"""{_EXPERIMENT_NAMES} read_image ResNet18 Classifier32 ImagePreset
        image_backbone""",
    "image_osal:ImageModel": "load save predict predict_adapted preset",
    "image_osal:Project": _PROJECT_MEMBERS,
    "image_osal.presets": "NETWORKS PRESETS",
    "image_osal.previews": "PICTURES",
    "image_osal.reading": "read_images",
}


@pytest.mark.parametrize("owner_name", RELEASED_NAMES)
def test_released_names_exist(owner_name):
    owner = pkgutil.resolve_name(owner_name)
    parameters = inspect.signature(owner).parameters if inspect.isclass(owner) else {}
    for name in RELEASED_NAMES[owner_name].split():
        if name not in parameters and not hasattr(owner, name):
            pkgutil.resolve_name(f"{owner_name}.{name}")  # Only a submodule may remain.
