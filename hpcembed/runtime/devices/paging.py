"""Double-buffered streaming of arrays that are larger than the device's memory."""

from concurrent.futures import Future

import numpy as np

from hpcembed.runtime.devices.base import Array, Device
from hpcembed.runtime.threads import create_thread_pool


class PageLoader:
    """Loads pages onto the device. Page i is rows `bounds[i]` to `bounds[i + 1]` of each array.

    A single page stays resident. Otherwise, while one page is in use, a thread prefetches the
    next one, cyclically, into a second buffer.
    """

    def __init__(self, arrays: list[np.ndarray], bounds: list[int], device: Device) -> None:
        self.bounds = bounds
        self._arrays = arrays
        self._device = device
        self._current_index = self._prefetch_index = -1
        if len(self) == 1:
            self._current_index = 0
            self._current_page = list(map(device.to_device, arrays))
            return
        max_row_count = int(np.diff(bounds).max())
        # The first list of loaders fills the buffers that are not in use.
        self._loaders = [
            [device.make_loader(array[:max_row_count]) for array in arrays] for _ in range(2)
        ]
        self._executor = create_thread_pool(1)
        self._prefetched_page: Future[list[Array]]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> list[Array]:
        """Return a page on the device. It is valid until another page is requested."""
        if index != self._current_index:
            if index != self._prefetch_index:
                self._prefetch_page(index)
            self._current_page = self._prefetched_page.result()
            self._current_index = index
            self._loaders.reverse()
            self._device.synchronize()  # kernels may still be reading the previous page
            self._prefetch_page((index + 1) % len(self))
        return self._current_page

    def _prefetch_page(self, index: int) -> None:
        rows = slice(*self.bounds[index : index + 2])
        transfers = list(zip(self._loaders[0], self._arrays, strict=True))
        self._prefetch_index = index
        self._prefetched_page = self._executor.submit(
            lambda: [load_page(array[rows]) for load_page, array in transfers]
        )
