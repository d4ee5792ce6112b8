# Times mhsmm on the model and data that mhsmm.py has written to a folder.
suppressMessages(library(mhsmm))
options(warn = -1)
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) scan(file.path(arguments[1], name), quiet = TRUE)
y <- read("y")
states <- length(read("initial"))
pmf <- matrix(read("sojourn_pmf"), ncol = states)
model <- hsmmspec(
  init = read("initial"),
  transition = matrix(read("transition"), states, byrow = TRUE),
  parms.emission = list(mu = read("emission_mu"), sigma = read("emission_sigma")^2),
  sojourn = list(d = pmf, type = "nonparametric"),
  dens.emission = dnorm.hsmm
)
fit <- function(steps) hsmmfit(y, model, mstep = mstep.norm, M = nrow(pmf), maxit = steps)
seconds <- function(call) sum(system.time(call)[c("user.self", "sys.self")])

if (arguments[2] == "fit") {
  time <- seconds(result <- fit(1000))
  cat(time, sprintf("%.8f", tail(result$loglik, 1)), "\n")
} else {
  one <- min(seconds(result <- fit(1)), seconds(fit(1)))
  step <- (seconds(fit(4)) - one) / 3
  result$model$parms.emission <- model$parms.emission
  result$model$d <- result$model$sojourn$d <- pmf
  result$model$D <- apply(pmf, 2, function(law) rev(cumsum(rev(law))))
  result$model$init <- model$init
  result$model$transition <- model$transition
  decoding <- min(seconds(path <- predict(result, y)), seconds(predict(result, y)))
  cat(step, decoding, sprintf("%.8f", c(result$loglik[1], path$loglik)), "\n")
}
