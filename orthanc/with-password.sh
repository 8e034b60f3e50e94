#!/bin/sh
# Runs a command with ORTHANC_PASSWORD in the JSON that the Orthanc image takes its users from.
set -eu
escaped=$(printf %s "$ORTHANC_PASSWORD" | sed 's/[\\"]/\\&/g; s/\$/\\u0024/g')
export ORTHANC__REGISTERED_USERS="{\"dejascan\": \"$escaped\"}"
exec "$@"
