"""Training one network on a teacher's predictions: an ensemble of ours, or the user's model."""

from collections.abc import Callable
from dataclasses import replace

from xf_runtime._base import Integers
from xf_trainer._fitting import (
    Distillation,
    Problem,
    Teach,
    fit_teacher,
    make_teacher,
    train_ensemble,
)
from xf_trainer._reading import Table
from xf_trainer._settings import student_recipe
from xf_trainer._stages import (
    Fitted,
    Layout,
    Setup,
    calibrate_members,
    fit_members,
    make_problem,
    select_layout,
)

_TEACHER_SHARE = 0.6  # of the time left


def distillation_plan(table: Table) -> Callable[[Setup], Fitted]:
    if (given := table.settings.teacher) is None:
        return _from_our_teacher
    make_teacher(given, table.dataset.schema)  # refuses an unsuitable teacher before any training
    return _from_the_users_teacher


def _from_our_teacher(setup: Setup) -> Fitted:
    student = _student_layout(setup)
    layout = select_layout(setup.part(setup.stage.name, _TEACHER_SHARE))
    problem = make_problem(setup, layout)
    # A student that is refitted on all the rows needs a teacher that was refitted too.
    refits = student.recipe.refit
    layout = replace(layout, recipe=replace(layout.recipe, refit=refits))
    teacher = fit_members(setup.part(setup.stage.name, _TEACHER_SHARE), problem, layout)
    teacher = teacher.unbiased(student.rows if refits else layout.rows)
    distillation = Distillation(teacher.before_refit().outputs, teacher.outputs if refits else None)
    return replace(_train_student(setup, problem, student, distillation), distilled_from=teacher)


def _from_the_users_teacher(setup: Setup) -> Fitted:
    student, dataset = _student_layout(setup), setup.table.dataset

    def teacher_on(rows: Integers) -> Teach:
        teacher = make_teacher(setup.table.settings.teacher, dataset.schema)
        return fit_teacher(teacher, dataset, rows, setup.stage.threads)

    starts_again = student.recipe.refit and dataset.times is not None
    distillation = Distillation(
        teacher_on(setup.split[0]), teacher_on(student.rows) if starts_again else None
    )
    problem = make_problem(setup, replace(student, rows=setup.split[0]), with_spill=False)
    return _train_student(setup, problem, student, distillation)


def _student_layout(setup: Setup) -> Layout:
    dataset = setup.table.dataset
    recipe = student_recipe(setup.table.settings, setup.sample_shape)
    recipe = replace(recipe, refit=recipe.refit and not dataset.n_validation_rows)
    return Layout(recipe, dataset.main_rows if recipe.refit else setup.split[0], [setup.split])


def _train_student(
    setup: Setup, problem: Problem, layout: Layout, distillation: Distillation
) -> Fitted:
    stage = setup.stage.part("student", 1)
    student = train_ensemble(problem, [layout.recipe], layout.splits, stage, distillation)
    fitted = calibrate_members(setup, student, layout)
    teacher_outputs = distillation.teach(problem.dataset.rows[student.held_out])
    return replace(
        fitted, comparisons={"teacher": (fitted.ensemble.problem.loss.task, teacher_outputs)}
    )
