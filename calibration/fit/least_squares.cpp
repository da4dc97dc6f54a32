#include "fusesim/calibration/fit/least_squares.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <cmath>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr double noise = 0.05;
constexpr int most_iterations = 30;
constexpr double least_influence = 0.01;
/// Costs have steps, where a tile or a protocol changes. A wide, central difference sees the slope across them.
constexpr double probe = 0.02;

VectorXd to_vector(const std::vector<double>& values) {
  return Eigen::Map<const VectorXd>(values.data(), static_cast<Index>(values.size()));
}

class Problem {
 public:
  Problem(System system, const std::vector<FreeFigure>& free, const Residuals& residuals,
          const std::vector<double>& weights)
      : system_(std::move(system)), residuals_(residuals), weights_(to_vector(weights)) {
    const auto count = static_cast<Index>(free.size());
    start_ = least_ = most_ = stiffness_ = VectorXd(count);
    for (Index at = 0; at < count; ++at) {
      const FreeFigure& range = free[at];
      const Figure& figure = find_figure(range.key);
      figures_.push_back(&figure);
      least_[at] = std::log(range.least);
      most_[at] = std::log(range.most);
      start_[at] = std::log(std::clamp(figure.get(system_), range.least, range.most));
      stiffness_[at] = std::pow(noise / range.freedom, 2);
    }
  }

  void solve(System& result) {
    VectorXd point = start_;
    VectorXd errors = evaluate(point);
    VectorXd influence = VectorXd::Zero(point.size());
    double damping = 1e-2;
    for (int iteration = 0; iteration < most_iterations; ++iteration) {
      const MatrixXd slopes = jacobian(point);
      influence = influence.cwiseMax(slopes.cwiseAbs().colwise().maxCoeff().transpose());
      const double before = loss(point, errors);
      improve(point, errors, slopes, damping);
      if (loss(point, errors) > before * (1 - 1e-4)) break;
    }
    for (Index at = 0; at < point.size(); ++at) {
      if (influence[at] < least_influence) continue;
      figures_[at]->set(result, std::exp(point[at]));
      result.basis[figures_[at]->key] = Basis::measured;
    }
  }

 private:
  VectorXd evaluate(const VectorXd& point) {
    check_interruption();
    for (Index at = 0; at < point.size(); ++at) figures_[at]->set(system_, std::exp(point[at]));
    return to_vector(residuals_(system_));
  }

  double loss(const VectorXd& point, const VectorXd& errors) const {
    const VectorXd each = 2 * noise * noise * ((1 + (errors / noise).array().square()).sqrt() - 1);
    return weights_.dot(each) + stiffness_.dot((point - start_).cwiseAbs2());
  }

  MatrixXd jacobian(const VectorXd& point) {
    MatrixXd slopes(weights_.size(), point.size());
    for (Index at = 0; at < point.size(); ++at) {
      const VectorXd along = VectorXd::Unit(point.size(), at);
      const double up = std::min(probe, most_[at] - point[at]);
      const double down = std::min(probe, point[at] - least_[at]);
      slopes.col(at) = (evaluate(point + up * along) - evaluate(point - down * along)) / (up + down);
    }
    return slopes;
  }

  /// Damps the step until it lowers the loss, and takes it if one does.
  void improve(VectorXd& point, VectorXd& errors, MatrixXd slopes, double& damping) {
    const VectorXd weights = weights_.cwiseProduct(errors.unaryExpr(&robust_weight));
    VectorXd gradient = slopes.transpose() * weights.cwiseProduct(errors) + stiffness_.cwiseProduct(point - start_);
    for (Index at = 0; at < point.size(); ++at) {
      // A figure that presses against its bound is held there, and the step is solved for the others.
      if ((point[at] <= least_[at] && gradient[at] > 0) || (point[at] >= most_[at] && gradient[at] < 0)) {
        slopes.col(at).setZero();
        gradient[at] = 0;
      }
    }
    MatrixXd curvature = slopes.transpose() * weights.asDiagonal() * slopes;
    curvature.diagonal() += stiffness_;
    constexpr int most_tries = 8;
    for (int tries = 0; tries < most_tries; ++tries, damping *= 5) {
      MatrixXd damped = curvature;
      damped.diagonal() *= 1 + damping;
      const VectorXd step = damped.ldlt().solve(-gradient).cwiseMax(-1).cwiseMin(1);
      const VectorXd candidate = (point + step).cwiseMax(least_).cwiseMin(most_);
      const VectorXd candidate_errors = evaluate(candidate);
      if (loss(candidate, candidate_errors) < loss(point, errors)) {
        point = candidate;
        errors = candidate_errors;
        damping /= 5;
        return;
      }
    }
  }

  System system_;
  const Residuals& residuals_;
  VectorXd weights_;
  std::vector<const Figure*> figures_;
  VectorXd start_;
  VectorXd least_;
  VectorXd most_;
  VectorXd stiffness_;
};

}  // namespace

double robust_weight(double residual) { return 1 / std::sqrt(1 + std::pow(residual / noise, 2)); }

void fit_figures(System& system, const std::vector<FreeFigure>& figures, const Residuals& residuals,
                 const std::vector<double>& weights) {
  if (!weights.empty() && !figures.empty()) Problem(system, figures, residuals, weights).solve(system);
}

}  // namespace fusesim
