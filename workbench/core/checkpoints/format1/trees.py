"""The rules for Hoeffding trees and their forests."""
