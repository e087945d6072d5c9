"""Define one Prefect task for each operation of the DAG, in one module for each stage.

    tables       fetch_table, load_train, load_test, load_table, label_rows, check_links
    folds        make_folds
    features     build_features, build_test_features, export_features
    models       select_iteration_count, fit_model
    ensemble     calibrate_model, stack_models, blend_models, correct_predictions, average_seeds
    results      assemble_model, predict_test, score_holdout, profile_data, score_leakage,
                 build_report, publish_result, release_model
    experiments  score_fits, compare_scores
    scoring      score_rows

Tasks exchange references to the artifact store, never data frames. The edges between them are
defined once, in `foldloom.pipeline.graphs`; `registry.get_step_task` selects the task of a step.
"""
