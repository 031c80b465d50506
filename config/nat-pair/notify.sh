#!/bin/sh
# keepalived runs this as /etc/conntrackd/notify.sh, with its new state as the third argument.
PATH=/usr/sbin:/usr/bin
case $3 in
  MASTER)
    conntrackd -c # give the partner's connections to Linux
    conntrackd -f # empty the caches
    conntrackd -R # fill ours from Linux
    conntrackd -B # and send it to the partner
    ;;
  BACKUP)
    conntrackd -t # let Linux's entries go soon
    conntrackd -n # ask for the partner's
    ;;
  FAULT) conntrackd -t ;;
esac
