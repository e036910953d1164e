"""A network of any size as the posterior needs it: in float64 at its surface, and a chunk of rows at a time inside."""

import torch
from torch import Tensor

from eigensieve.kernel import memory
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, count_rows, in_chunks
from eigensieve.kernel.streamed import StreamedBlock
from eigensieve.progress import Progress, silent


class Chunked(Linearization):
    _kept: tuple[Inputs, Jacobian] | None = None

    def keep(self, x: Inputs, progress: Progress) -> Jacobian:
        """Differentiate these rows once, for all later calls with them."""
        self._kept = x, self.jacobian(x, progress)
        return self._kept[1]

    def outputs(self, x: Inputs) -> Tensor:
        if self._kept is not None and x is self._kept[0]:
            return self._kept[1].outputs
        return in_chunks(super().outputs, x, self.measure(x, forward_only=True).chunk_rows).double()

    def jacobian(self, x: Inputs, progress: Progress = silent) -> Jacobian:
        if self._kept is not None and x is self._kept[0]:
            return self._kept[1]
        shapes = {name: tensor.shape for name, tensor in self.function.parameters.items()}
        block, outputs = (
            StreamedBlock(
                super().jacobian,
                x,
                tuple(shapes),
                memory.measure_rows(self.function, x, share=2).chunk_rows,
                memory.BUDGET,
            ),
            [],
        )
        progress("Differentiating", 0, count_rows(x))
        for rows, chunk in block.chunks():
            outputs.append(chunk.outputs)
            progress("Differentiating", rows.stop, count_rows(x))
        return Jacobian(torch.cat(outputs).double(), (block,), shapes)
