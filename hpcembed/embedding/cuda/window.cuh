// The context window of a center position. Its size is random, and it ends at line ends.
struct Window {
    int left = 0, right = 0;  // inclusive bounds, as offsets from the center

    __device__ Window(
        const int* tokens, int64 token_count, int64 center, int64 max_window, uint64 bits
    ) {
        if (center >= token_count || tokens[center] < 0) return;
        const int64 effective_window = 1 + __umulhi(bits >> 32, max_window);
        const int max_left = min(effective_window, center);
        const int max_right = min(effective_window, token_count - 1 - center);
        while (-left < max_left && tokens[center + left - 1] >= 0) left--;
        while (right < max_right && tokens[center + right + 1] >= 0) right++;
    }

    __device__ int context_count() const { return right - left; }

    __device__ bool is_context(int offset) const {
        return left <= offset && offset <= right && offset;
    }
};
