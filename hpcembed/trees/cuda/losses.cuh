// The CUDA loss kernels. Each has a counterpart of the same name in ../cpu/losses.py, which
// explains its formulas.
//
// A loss kernel returns the unweighted terms of one output of one row. One thread evaluates all
// outputs of a row, in ascending order, and the losses that it returns for them are summed.
#include "runtime/compilation/common.cuh"

constexpr double MIN_GAMMA_LABEL = 1e-45;

struct LossInput {
    float margin, label;
    int output;
    int64 row;
    int64 output_count, row_count;
    const double* parameters;  // from Objective.compute_kernel_parameters
    const float* margins;      // (outputs, rows)
    float2* gradients;         // (outputs, rows)
};

struct LossTerms {
    float gradient, hessian;
    double loss;
};

__device__ inline LossTerms evaluate_squared_error(const LossInput& input) {
    const float error = input.margin - input.label;
    return {error, 1, (double)error * error};
}

__device__ inline LossTerms evaluate_pinball_loss(const LossInput& input) {
    const double quantile = input.parameters[0];
    const float smoothing_width = input.parameters[1];
    const float error = input.margin - input.label;
    const float slope = (error > 0) - quantile;
    return {slope * fminf(fabsf(error) / smoothing_width, 1), 1, (double)slope * error};
}

__device__ inline LossTerms evaluate_huber_loss(const LossInput& input) {
    const double delta = input.parameters[0];
    const double error = input.margin - input.label;
    const double clipped_error = fmin(fmax(error, -delta), delta);
    return {(float)clipped_error, 1, clipped_error * (error - clipped_error / 2)};
}

__device__ inline LossTerms evaluate_poisson_deviance(const LossInput& input) {
    const float count = input.label;
    const double mean = exp((double)input.margin);
    const double log_ratio_term = count > 0 ? count * (log((double)count) - input.margin) : 0;
    return {(float)(mean - count), (float)mean, 2 * (mean - count + log_ratio_term)};
}

__device__ inline LossTerms evaluate_tweedie_deviance(const LossInput& input) {
    const double power = input.parameters[0], factor = input.parameters[1];
    const double label = input.label;
    const double mean_term = exp((2 - power) * input.margin);
    double label_term = 0;
    double half_deviance = mean_term / (2 - power);
    if (label > 0) {
        label_term = label * exp((1 - power) * input.margin);
        half_deviance += (label_term - pow(label, 2 - power) / (2 - power)) / (power - 1);
    }
    const double gradient = mean_term - label_term, hessian = (mean_term + label_term) / 2;
    return {(float)(factor * gradient), (float)(factor * hessian), 2 * half_deviance};
}

__device__ inline LossTerms evaluate_gamma_deviance(const LossInput& input) {
    const double log_ratio = log(fmax((double)input.label, MIN_GAMMA_LABEL)) - input.margin;
    const double ratio = exp(log_ratio);
    return {(float)(1 - ratio), (float)((1 + ratio) / 2), 2 * (ratio - 1 - log_ratio)};
}

__device__ inline LossTerms evaluate_logistic_loss(const LossInput& input) {
    const float sign = 1 - 2 * input.label;
    const float wrong_class_margin = sign * input.margin;
    const float min_odds = expf(-fabsf(wrong_class_margin));
    const float max_probability = 1 / (1 + min_odds);
    return {
        sign * max_probability * (wrong_class_margin > 0 ? 1 : min_odds),
        min_odds * max_probability * max_probability,
        fmaxf(wrong_class_margin, 0) - logf(max_probability),
    };
}

__device__ inline LossTerms evaluate_softmax_loss(const LossInput& input) {
    // The first output computes the row's maximum margin and its sum of exponentials. It stores
    // them for the others in the gradient pair of the last output, which is overwritten last.
    const int64 stride = input.row_count;
    float2& stored_normalizer = input.gradients[(input.output_count - 1) * stride + input.row];
    float2 normalizer;
    double loss = 0;
    if (input.output == 0) {
        const float* row_margins = input.margins + input.row;
        float max_margin = input.margin, exp_sum = 0;
        for (int output = 1; output < input.output_count; output++)
            max_margin = fmaxf(max_margin, row_margins[output * stride]);
        for (int output = 0; output < input.output_count; output++)
            exp_sum += expf(row_margins[output * stride] - max_margin);
        loss = logf(exp_sum) + max_margin - row_margins[(int64)input.label * stride];
        stored_normalizer = normalizer = make_float2(max_margin, exp_sum);
    } else {
        normalizer = stored_normalizer;
    }
    const float hessian_factor = input.parameters[0];
    const float probability = expf(input.margin - normalizer.x) / normalizer.y;
    return {
        probability - (input.label == input.output),
        hessian_factor * probability * (1 - probability),
        loss,
    };
}

__device__ inline LossTerms evaluate_precomputed(const LossInput& input) {
    const float2 pair = input.gradients[input.output * input.row_count + input.row];
    return {pair.x, pair.y, (double)pair.x * pair.x};
}
