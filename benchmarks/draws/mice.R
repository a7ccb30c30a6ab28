# Rscript mice.R FOLDER DRAWS METHOD SEED...
# Completes FOLDER/SEED.csv into FOLDER/SEED.out.csv, draw after draw, and prints the seconds.
suppressMessages(library(mice))
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[3]
# For numbers, two levels, more levels and ordered levels. With pmm, these are mice's defaults.
methods <- if (method == "cart") rep(method, 4) else c(method, "logreg", "polyreg", "polr")

for (seed in arguments[-(1:3)]) {
  stem <- file.path(arguments[1], seed)
  gappy <- read.csv(paste0(stem, ".csv"), na.strings = "", stringsAsFactors = TRUE)
  time <- system.time(gcFirst = FALSE, imputed <- mice(
    gappy, as.integer(arguments[2]),
    defaultMethod = methods, seed = as.integer(seed), printFlag = FALSE
  ))
  write.csv(complete(imputed, "stacked"), paste0(stem, ".out.csv"), row.names = FALSE)
  cat(time[["elapsed"]], "\n")
}
