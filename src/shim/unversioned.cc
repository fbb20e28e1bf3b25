// This library only carries the unversioned name. It needs the versioned one, where dlsym finds everything.
