# Writes the files beside it: run `Rscript record.R` in this folder.
# The record was made with R 4.2.2 and mice 3.15.0.
suppressMessages(library(mice))
set.seed(1)
rows <- 40
x <- round(rnorm(rows), 2)
g <- factor(sample(c("a", "b", "c"), rows, replace = TRUE))
y <- round(1 + x + (g == "b") + rnorm(rows), 2)
gappy <- data.frame(x, g, y, event = rbinom(rows, 1, plogis(x)), visits = rpois(rows, exp(x / 2)))
for (name in c("x", "g", "y")) gappy[runif(rows) < 0.25, name] <- NA
imputed <- mice(gappy, m = 4, printFlag = FALSE)
write.csv(complete(imputed, "long")[-2], "draws.csv", row.names = FALSE, quote = FALSE)

exact <- glm.control(epsilon = 1e-15, maxit = 100)
fits <- list(
  ols = with(imputed, lm(y ~ x + g)),
  logistic = with(imputed, glm(event ~ x + y, binomial, control = exact)),
  poisson = with(imputed, glm(visits ~ x, poisson, control = exact)),
  no_gaps = with(imputed, lm(visits ~ event))
)
pooled <- Map(function(model, fit) {
  figures <- summary(pool(fit), "all", conf.int = TRUE, conf.level = 0.9)
  with(figures, data.frame(
    model, term, estimate, std_error = std.error, statistic, df, p_value = p.value,
    lower = `5 %`, upper = `95 %`, riv, fmi
  ))
}, names(fits), fits)
write.csv(do.call(rbind, pooled), "models.csv", row.names = FALSE, quote = FALSE)

scalar <- function(estimates, variances, complete_df) {
  with(pool.scalar(estimates, variances, n = complete_df, k = 0), data.frame(
    estimates = paste(estimates, collapse = " "), variances = paste(variances, collapse = " "),
    complete_df, estimate = qbar, std_error = sqrt(t), df, riv = r, fmi
  ))
}
write.csv(rbind(
  scalar(c(2.1, 2.6, 1.9, 2.4, 2.2), c(0.11, 0.14, 0.09, 0.12, 0.1), Inf),
  scalar(c(2.1, 2.6, 1.9, 2.4, 2.2), c(0.11, 0.14, 0.09, 0.12, 0.1), 9),
  scalar(c(-30, 45), c(2, 3), 100),
  scalar(c(7, 7.001, 7), c(1, 1, 1), 1e6),
  scalar(c(0.3, 0.3, 0.3), c(0.5, 0.5, 0.5), Inf),
  scalar(c(0.3, 0.3, 0.3), c(0.5, 0.5, 0.5), 20)
), "scalars.csv", row.names = FALSE, quote = FALSE)
