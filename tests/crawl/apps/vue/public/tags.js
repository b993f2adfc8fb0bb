window.tagRuns = (window.tagRuns ?? 0) + 1;
