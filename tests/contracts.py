"""An import contract of our own, which pyproject.toml names."""

from importlinter import Contract, ContractCheck, output


class Folders(Contract):
    """A module in one of a package's folders may be imported only from within that folder."""

    def check(self, graph, verbose):
        intrusions = [
            f"{importer} imports {module}"
            for module in sorted(graph.modules)
            if "." in (folder := module.rpartition(".")[0])
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if not f"{importer}.".startswith(f"{folder}.")
        ]
        return ContractCheck(kept=not intrusions, metadata={"intrusions": intrusions})

    def render_broken_contract(self, check):
        for intrusion in check.metadata["intrusions"]:
            output.print_error(intrusion)
