"""The closing paragraphs of the project subcommands' `--help`, for any modality."""

EPILOGS = {
    "init": (
        "An id of --embeddings is a file's path, or any end of it that fits one file, with or"
        " without the extension; many.h5#12 is row 12 of that file. Every file needs a row of"
        " finite numbers. Without --classes, the subdirectories of --labeled are the classes. The"
        " names unknown, skipped and pending are reserved."
    ),
    "add": (
        "Files with equal content are one sample. A moved file keeps its id and label. An"
        " overwritten file becomes a new sample; the old one is kept as 'PATH (replaced)' if it"
        " was queried or labeled. A removed sample is restored only if its file is named."
    ),
    "find": (
        "A larger score is a better match. The table has the columns sample_id, source, score,"
        " group, label and prediction. For clusters, -n is shared equally among the groups. The"
        " only label of a class cannot be checked by mislabeled."
    ),
    "label": (
        "Keys: a class's number (with leading zeros above 10 classes), U for unknown, S to skip,"
        " and Backspace to undo. Each label is stored at once. With --find, skip and undo keep a"
        " sample's earlier label."
    ),
    "import": (
        "A table needs a column for the label (label, class, category or ground_truth) and one for"
        " the sample: sample_id, digest, or the file's name (source, file, filename, path,"
        " filepath, image, image_path or image_name). A column note or comment is stored as a"
        " note. The header must be in the first 100 rows. A name may also be that of a directory"
        " with one sample, and 123 finds 00123.png. A row whose digest matches no sample is"
        " skipped, unless --overwrite matches it by name. From Label Studio, any Choices or"
        " Taxonomy question is read; predictions and cancelled annotations are ignored."
    ),
    "revert": (
        "Each sample returns to its decision before the import, and later decisions stay. A"
        " directory of --labeled counts as an import. To undo a revert, import the file again."
    ),
    "status": (
        "A round's precision is labeled / (labeled + unknown). In the JSON, estimates.CLASS has"
        " precision, recall and remaining_count, each null or {value, lower, upper};"
        " estimates_message says why any are null, and is_next_round_useful is the advice."
        " Pending and skipped samples count as unlabeled in the estimates."
    ),
    "predict": (
        "The table has the columns source, label, confidence, unknown_score (larger means more"
        " likely unknown) and closest_class. With --output-directory, a class name that is not a"
        " portable directory name is changed, such as a/b to a_b, and a row of an array file or a"
        " member of an archive becomes a file of its own."
    ),
    "evaluate": (
        "Of a directory with training and test splits, only the test files are used. The JSON has"
        " classes (precision, recall, f1 and support of each), macro_f1, auroc, confusion_matrix"
        " (rows are true labels, with unknown last), thresholds, trade_off, errors and duplicates."
        " Without a project, only exact copies of labeled samples are found as duplicates."
    ),
}
